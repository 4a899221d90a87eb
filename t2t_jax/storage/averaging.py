"""Checkpoint averaging (section 6.1)."""

import functools
import logging
from collections.abc import Sequence

from etils import epath

from t2t_jax.model import Weights
from t2t_jax.model.factory import AllowImport
from t2t_jax.storage.checkpoints import read_weights

log = logging.getLogger(__name__)


def periodic_steps(steps: Sequence[int], every: int) -> list[int]:
    """Returns the steps of the regularly scheduled checkpoints, and of the newest one.

    The others were saved for a best score or an interruption, which must not change an average.
    """
    return [step for step in steps if step % every == 0 or step == steps[-1]]


def average_weights(
    folder: epath.Path, steps: Sequence[int], allow_import: AllowImport = None
) -> Weights:
    """Returns the mean weights of these checkpoints, reading one checkpoint at a time."""
    log.info("Taking the weights of step %s", " + ".join(map(str, steps)))
    read = functools.partial(read_weights, folder, allow_import=allow_import)
    total = {name: weight.astype("float64") for name, weight in read(steps[0]).items()}
    for step in steps[1:]:
        for name, weight in read(step).items():
            total[name] += weight
    return {name: (weight / len(steps)).astype("float32") for name, weight in total.items()}
