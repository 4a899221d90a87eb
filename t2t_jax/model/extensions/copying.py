"""The copy mechanism: a pointer-generator output layer (See et al. 2017)."""

import jax
import jax.numpy as jnp
from flax import nnx

from t2t_jax.layers import SegmentMask
from t2t_jax.layers.attention import attention_weights
from t2t_jax.layers.linear import Linear
from t2t_jax.model.outputs import DecoderOutput, Logits

_NEVER = 1e-30  # for the tokens that the source lacks, since log(0) has no gradient


class PointerGenerator(nnx.Module):
    """P(y) = g softmax(logits)[y] + (1 - g) (the attention on the source's tokens that are y).

    The attention is one head of its own. The gate g sees the decoder's output and what it reads.
    """

    weight_prefix = "pointer"

    def __init__(self, d_model: int, *, rngs: nnx.Rngs) -> None:
        # W^Q and W^K in one, so that search has no keys to keep.
        self.match = Linear(d_model, d_model, use_bias=False, rngs=rngs)
        self.gate = Linear(2 * d_model, 1, use_bias=True, rngs=rngs)

    def __call__(self, logits: Logits, decoded: DecoderOutput) -> Logits:
        """Returns log P, given the logits of the vocabulary."""
        features, source = decoded.features, decoded.source
        mask = SegmentMask(decoded.segments, source.segments)
        pointed = attention_weights(self.match(features)[:, None], source.memory[:, None], mask)
        pointed = pointed[:, 0]
        context = pointed.astype(features.dtype) @ source.memory
        gate = self.gate(jnp.concatenate([features, context], -1)).astype(jnp.float32)

        by_token = jax.vmap(lambda empty, tokens, weights: empty.at[:, tokens].add(weights))
        copied = by_token(jnp.full_like(logits, _NEVER), source.tokens, pointed)
        return jnp.logaddexp(
            jax.nn.log_sigmoid(gate) + jax.nn.log_softmax(logits),
            jax.nn.log_sigmoid(-gate) + jnp.log(copied),
        )
