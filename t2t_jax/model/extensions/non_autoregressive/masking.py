"""Chooses the tokens that training masks."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Key

from t2t_jax.layers.segments import Segments, segment_lengths, segment_positions


def mask_at_random(segments: Segments, keys: Key[Array, " batch"]) -> Bool[Array, "batch length"]:
    """Picks from one to all of each sentence's words, with each number as likely as another."""
    index = jnp.arange(segments.shape[1])
    first, words = index - segment_positions(segments), segment_lengths(segments) - 1
    noise = jax.vmap(lambda key: jax.random.uniform(key, index.shape))(keys)
    noise_at = functools.partial(jnp.take_along_axis, noise, axis=1)
    # The end token's noise picks a word, whose noise has any rank among the words' equally often.
    picked = first + (noise_at(first + words) * words).astype(int)
    return (noise <= noise_at(picked)) & (index < first + words) & (segments > 0)
