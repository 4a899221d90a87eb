"""A run's frozen weights, which are written once beside its checkpoints and not into each."""

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from t2t_jax.errors import require
from t2t_jax.model.low_rank import is_adapter, low_rank_terms
from t2t_jax.storage.lazy_weights import StoredWeights, changed
from t2t_jax.storage.weights_file import open_weights_file, write_weights_file

FROZEN_FILE = "frozen.safetensors"

Shapes = Mapping[str, tuple[int, ...]]


class Frozen(NamedTuple):
    weights: StoredWeights
    trained: Shapes  # what each checkpoint holds
    checksum: str  # by which a checkpoint knows its own


def write_frozen(folder: epath.Path, weights: StoredWeights, trained: Shapes) -> None:
    """Starts a run's folder of checkpoints, which may be left from one that never saved."""
    if weights:
        write_weights_file(folder / FROZEN_FILE, weights, trained=json.dumps(trained))
    else:
        (folder / FROZEN_FILE).unlink(missing_ok=True)


def read_frozen(folder: epath.Path, needed: bool = False) -> Frozen | None:
    path = folder / FROZEN_FILE
    if not path.exists():
        require(not needed, f"{path} is missing, and the checkpoints need it. Restore it.")
        return None
    file = open_weights_file(path)
    require("trained" in file.metadata, f"{path} is not a run's. Restore this run's own.")
    trained = {name: tuple(shape) for name, shape in json.loads(file.metadata["trained"]).items()}
    return Frozen(file.tensors(), trained, file.metadata.get("checksum", ""))


def joined(frozen: Frozen | None, trained: dict[str, Any]) -> StoredWeights:
    """Returns a whole model, in which each adapter is merged into its kernel as that is read."""
    weights = {**(frozen.weights if frozen else {}), **trained}
    for name, (a, b) in low_rank_terms(trained).items():
        weights[name] = changed(weights[name], functools.partial(_plus_product, a, b))
    return {name: weight for name, weight in weights.items() if not is_adapter(name)}


def _plus_product(a: Any, b: Any, kernel: np.ndarray) -> np.ndarray:
    return kernel + np.asarray(a) @ np.asarray(b)
