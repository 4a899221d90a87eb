"""Trains a non-autoregressive decoder to fill in blanks (Ghazvininejad et al. 2019)."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t_jax.data.rows import Batch
from t2t_jax.layers.segments import (
    most_sentences,
    segment_lengths,
    segment_positions,
    sentence_lengths,
)
from t2t_jax.model import Transformer
from t2t_jax.model.halves import Decoded, Encoded
from t2t_jax.training.objectives.likelihood import Lesson
from t2t_jax.training.objectives.objective import StepContext


def mask_at_random(
    model: Transformer, source: Encoded, batch: Batch, context: StepContext
) -> Lesson:
    """Blanks from one to all of each sentence's words, each number as likely as another."""
    segments, index = batch.target_segments, jnp.arange(batch.target.shape[1])
    first, words = index - segment_positions(segments), segment_lengths(segments) - 1
    noise_at = functools.partial(jnp.take_along_axis, noise := context.uniform(len(index)), axis=1)
    # The end token's noise picks a word, whose noise has any rank among the words' equally often.
    picked = first + (noise_at(first + words) * words).astype(int)
    blank = (noise <= noise_at(picked)) & (index < first + words) & (segments > 0)
    # On average that blanks half of a sentence's tokens, with its end token counted.
    return Lesson(jnp.where(blank, model.config.pad_id, batch.target), blank, weight=2)


def length_loss(model: Transformer, decoded: Decoded) -> Float[Array, ""]:
    assert model.length
    lengths = sentence_lengths(decoded.segments, most_sentences(decoded.segments))
    return -model.length.log_prob(decoded.source, lengths).sum()
