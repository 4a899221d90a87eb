"""A run's frozen weights, which are written once beside its checkpoints and not into each."""

import json
from typing import NamedTuple

from etils import epath

from t2t_jax.errors import require
from t2t_jax.model.weights import Shapes
from t2t_jax.storage.tensors import StoredWeights, TensorFile, open_weights_file, write_weights_file

FROZEN_FILE = "frozen.safetensors"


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


def read_frozen(folder: epath.Path, needed: bool = False, verify: bool = True) -> Frozen | None:
    """Opens the frozen weights, if there are any. Without `verify`, it reads only their shapes."""
    path = folder / FROZEN_FILE
    if not path.exists():
        require(not needed, f"{path} is missing, and the checkpoints need it. Restore it.")
        return None
    file = open_weights_file(path) if verify else TensorFile(path, "Restore it from a copy.")
    require("trained" in file.metadata, f"{path} is not a run's. Restore this run's own.")
    trained = {name: tuple(shape) for name, shape in json.loads(file.metadata["trained"]).items()}
    return Frozen(file.tensors(), trained, file.metadata.get("checksum", ""))
