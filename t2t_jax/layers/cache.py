"""The keys and values that decoding computes only once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Bool, Int

from t2t_jax.layers.attention import KeyValues

# Puts new keys and values among the old ones.
Write = Callable[[KeyValues, KeyValues], KeyValues]


class DecoderCache(NamedTuple):
    """All beams of a sentence write into one row of slots, which is never reordered.

    Each beam attends only to the slots that its ancestors wrote. The fields are internal.
    """

    past: list[KeyValues]  # each layer's, of the decoder's own inputs
    memory: list[KeyValues | None]  # each layer's, of the encoder's output
    ancestors: Bool[Array, "batch beams slots"]
    length: Int[Array, ""]  # how many positions are decoded


def write_from(slot: Int[Array, ""], old: KeyValues, new: KeyValues) -> KeyValues:
    return jax.tree.map(lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b, slot, 2), old, new)
