"""Checkpoint averaging (section 6.1)."""

import functools
import logging
from collections.abc import Sequence

import numpy as np
from etils import epath

from t2t_jax.model.factory import AllowImport
from t2t_jax.storage.checkpoints import read_weights
from t2t_jax.storage.lazy_weights import StoredWeights

log = logging.getLogger(__name__)


def average_weights(
    folder: epath.Path, steps: Sequence[int], allow_import: AllowImport = None
) -> StoredWeights:
    """Returns the mean weights of these checkpoints, reading one checkpoint at a time."""
    log.info("Taking the weights of step %s", " + ".join(map(str, steps)))
    read = functools.partial(read_weights, folder, allow_import=allow_import)
    if len(steps) == 1:
        return read(steps[0])
    total = {name: np.array(weight, "float64") for name, weight in read(steps[0]).items()}
    for step in steps[1:]:
        for name, weight in read(step).items():
            total[name] += np.asarray(weight)
    return {name: (weight / len(steps)).astype("float32") for name, weight in total.items()}
