"""Weights that stay in their file until each is needed, so that no host holds a whole model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class LazyWeight:
    """A float32 array of a known shape, which `np.asarray` reads anew each time."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.read(), dtype or np.float32, copy=copy or None)

    @property
    def ndim(self) -> int:
        return len(self.shape)


# Weights by name. Each has a `shape`, and is a `LazyWeight` or an array of NumPy or JAX.
StoredWeights = Mapping[str, Any]


def changed(
    weight: Any, change: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...] | None = None
) -> LazyWeight:
    """Returns `change(weight)` without reading it. `shape` is the result's, if that differs."""
    return LazyWeight(shape or tuple(weight.shape), lambda: change(np.asarray(weight)))
