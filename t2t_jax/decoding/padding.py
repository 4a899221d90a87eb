"""Sentences in padded rows, whose few widths keep the number of compiled programs small."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

_NARROWEST = 16


class Padded(NamedTuple):
    """A batch with one sentence to a row. A row that only fills up the batch has length 0."""

    tokens: Int[Array, "batch width"]
    lengths: Int[Array, " batch"]

    @property
    def segments(self) -> Int[Array, "batch width"]:
        return (jnp.arange(self.tokens.shape[1]) < self.lengths[:, None]).astype(jnp.int32)


def width_for(length: int) -> int:
    return round_up(length, _NARROWEST, 2)


def round_up(number: int, size: int, factor: int) -> int:
    """Returns the least of size, size * factor, size * factor^2 and so on that reaches `number`."""
    while size < number:
        size *= factor
    return size
