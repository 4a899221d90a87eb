"""The non-autoregressive decoder, which predicts a length and fills in masked tokens."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key

from t2t_jax.layers.linear import Linear
from t2t_jax.layers.segments import (
    Segments,
    most_sentences,
    segment_lengths,
    segment_positions,
    sentence_lengths,
    sentence_sums,
)
from t2t_jax.model.decoder_kind import LeftToRight, TrainingInputs
from t2t_jax.model.extensions.non_autoregressive.search import search
from t2t_jax.model.outputs import DecoderOutput, EncoderOutput, Model, Target, by_position, of_token

REACH = 128  # a translation has at most this many tokens more or fewer than its source


class LengthPredictor(nnx.Module):
    """Predicts the difference of the lengths from the mean of the encoder's output."""

    def __init__(self, d_model: int, *, rngs: nnx.Rngs) -> None:
        self.difference = Linear(d_model, 2 * REACH + 1, use_bias=True, rngs=rngs)

    def length_choices(
        self, source: EncoderOutput, sentences: int
    ) -> tuple[Int[Array, "batch sentences choices"], Float[Array, "batch sentences choices"]]:
        """Returns the lengths that each sentence of a row may get, and their log P."""
        own = sentence_lengths(source.segments, sentences)[:, :, None]
        total = sentence_sums(source.memory.astype(jnp.float32), source.segments, sentences)
        log_probs = jax.nn.log_softmax(self.difference(total / jnp.maximum(own, 1)))
        return own + jnp.arange(-REACH, REACH + 1), log_probs

    def length_log_prob(
        self, source: EncoderOutput, lengths: Int[Array, "batch sentences"]
    ) -> Float[Array, "batch sentences"]:
        """Returns log P of these lengths, or of the nearest within reach. A length of 0 has 0."""
        choices, log_probs = self.length_choices(source, lengths.shape[1])
        nearest = jnp.clip(lengths[:, :, None], choices[:, :, :1], choices[:, :, -1:])
        return log_probs.sum(-1, where=(choices == nearest) & (lengths[:, :, None] > 0))


class NonAutoregressive(LengthPredictor, LeftToRight):
    """Reads the target as it is, with `pad_id` for each masked token, and predicts those."""

    weight_prefix = "length"
    causal = False
    reads_padding = True
    search = staticmethod(search)

    @staticmethod
    def longest_target(source_length: int, extra_length: int) -> int:
        return source_length + REACH

    def inputs(self, target: Target, segments: Target, start_id: int) -> Target:
        return target

    def training_inputs(
        self, target: Target, segments: Target, pad_id: int, keys: Key[Array, " batch"]
    ) -> TrainingInputs:
        masked = mask_at_random(segments, keys)
        # On average half of a sentence's tokens are masked, with its end token counted.
        return TrainingInputs(jnp.where(masked, pad_id, target), masked, weight=2)

    def extra_losses(self, decoded: DecoderOutput) -> dict[str, Float[Array, ""]]:
        """Returns the negative log-likelihood of the targets' lengths."""
        lengths = sentence_lengths(decoded.segments, most_sentences(decoded.segments))
        return {"length_loss": -self.length_log_prob(decoded.source, lengths).sum()}

    def token_log_probs(
        self, model: Model, source: EncoderOutput, target: Target, segments: Target
    ) -> Float[Array, "batch target_length"]:
        """Scores the words as the first round does. The end token's term is log P(length)."""
        lengths = segments.sum(1, keepdims=True)
        is_word = jnp.arange(target.shape[1]) < lengths - 1
        masked = jnp.where(is_word, model.config.pad_id, target)
        words = by_position(model, model.run_decoder(source, masked, segments), of_token, target)
        return jnp.where(is_word, words, self.length_log_prob(source, lengths))


def mask_at_random(segments: Segments, keys: Key[Array, " batch"]) -> Bool[Array, "batch length"]:
    """Picks from one to all of each sentence's words, with each number as likely as another."""
    index = jnp.arange(segments.shape[1])
    first, words = index - segment_positions(segments), segment_lengths(segments) - 1
    noise = jax.vmap(lambda key: jax.random.uniform(key, index.shape))(keys)
    noise_at = functools.partial(jnp.take_along_axis, noise, axis=1)
    # The end token's noise picks a word, whose noise has any rank among the words' equally often.
    picked = first + (noise_at(first + words) * words).astype(int)
    return (noise <= noise_at(picked)) & (index < first + words) & (segments > 0)
