"""Our own files of weights: safetensors with a checksum, and the hash of their vocabulary."""

import zlib

import numpy as np
from etils import epath

from t2t_jax.errors import require
from t2t_jax.storage.lazy_weights import StoredWeights
from t2t_jax.storage.tensor_file import TensorFile, write_tensors


def write_weights_file(path: epath.Path, weights: StoredWeights, **metadata: str) -> None:
    write_tensors(path, weights, metadata | {"checksum": checksum(weights)})


def open_weights_file(path: epath.Path) -> TensorFile:
    """Opens a file, and reads it once to compare it with its checksum, if it has one."""
    file = TensorFile(path, "Restore it from a copy.")
    require(
        "checksum" not in file.metadata or file.metadata["checksum"] == checksum(file.tensors()),
        f"{path} is damaged: its weights do not match their checksum. Restore it from a copy. "
        "If you changed them on purpose, remove `checksum` from the file's metadata.",
    )
    return file


def checksum(weights: StoredWeights) -> str:
    crc = 0
    for name in sorted(weights):
        weight = np.ascontiguousarray(weights[name], np.float32)
        crc = zlib.crc32(weight.data, zlib.crc32(b"float32", crc))
    return f"{crc:08x}"
