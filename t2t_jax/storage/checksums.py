"""Checksums of arrays, which are the same in NumPy and on any mesh.

Each is a sum over the elements, so every device adds up its own shard and no array is gathered.
They are stored in checkpoints, so the formula must never change.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


def checksums(arrays: Mapping[str, Any]) -> dict[str, int]:
    """Returns each array's checksum. Every process that holds a shard must call this function."""
    return {
        name: int(_jitted_checksum(array) if isinstance(array, jax.Array) else _checksum(array))
        for name, array in sorted(arrays.items())
    }


def _checksum(array: Any) -> Any:
    """Mixes each element's bits with its position, bijectively, and sums them modulo 2^32."""
    array = array.reshape(array.shape or (1,))  # NumPy warns when a scalar wraps around
    mixed = array.view(f"uint{8 * array.dtype.itemsize}").astype(np.uint32)
    for axis, index in enumerate(array.__array_namespace__().indices(array.shape, np.uint32, True)):
        mixed += index * np.uint32(math.prod(array.shape[axis + 1 :]) * 0x9E3779B1 % 2**32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        mixed ^= mixed >> 16
        mixed *= np.uint32(factor)
    return mixed.sum(dtype=np.uint32)


_jitted_checksum = jax.jit(_checksum)
