"""The keys and values that decoding computes only once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from t2t_jax.layers.attention import KeyValues

# The first of consecutive slots, or one for each input.
Slots = Int[Array, ""] | Int[Array, " length"]


class DecoderCache(NamedTuple):
    """All beams of a sentence write into one row of slots, which is never reordered.

    Each beam attends only to the slots that its ancestors wrote.
    """

    past: list[KeyValues]  # each layer's, of the decoder's own inputs
    memory: list[KeyValues | None]  # each layer's, of the encoder's output
    ancestors: Bool[Array, "batch beams slots"]
    length: Int[Array, ""]  # how many positions are decoded


def written(past: KeyValues, new: KeyValues, slots: Slots) -> KeyValues:
    def write(old: Array, new: Array) -> Array:
        if jnp.ndim(slots):
            return old.at[:, :, slots].set(new, mode="drop")
        return jax.lax.dynamic_update_slice_in_dim(old, new, slots, 2)

    return KeyValues(*map(write, past, new))
