"""How long a translation will be, which a non-autoregressive decoder must know beforehand."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.layers.linear import Linear
from t2t_jax.layers.segments import sentence_lengths, sentence_sums
from t2t_jax.model.outputs import EncoderOutput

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
