"""Which positions may attend to which. True means "may attend".

A row may hold several sentences. Its *segments* number them from 1, with 0 for padding.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

# An axis of length 1 is broadcast.
Mask = Bool[Array, "#batch #queries keys"]


def padding_mask(tokens: Int[Array, "batch keys"], pad_id: int) -> Bool[Array, "batch 1 keys"]:
    """Hides the padding."""
    return (tokens != pad_id)[:, None, :]


def causal_mask(length: int) -> Bool[Array, "1 length length"]:
    """Hides later positions (section 3.2.3)."""
    return jnp.tri(length, dtype=bool)[None]


def segment_mask(
    query_segments: Int[Array, "batch queries"], key_segments: Int[Array, "batch keys"]
) -> Bool[Array, "batch queries keys"]:
    """Hides the padding and the other sentences of a row."""
    return (query_segments[:, :, None] == key_segments[:, None, :]) & padding_mask(key_segments, 0)


def segment_positions(segments: Int[Array, "batch length"]) -> Int[Array, "batch length"]:
    """Each token's position within its own sentence, from 0."""
    index = jnp.arange(segments.shape[1])
    starts = jnp.where(segments != jnp.roll(segments, 1, axis=1), index, 0)
    return index - jax.lax.cummax(starts, axis=1)
