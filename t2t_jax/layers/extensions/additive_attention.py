"""Additive attention (Bahdanau et al. 2015), the alternative that section 3.2.1 names."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.errors import require
from t2t_jax.layers.attention import Heads, MultiHeadAttention, Scores

_QUERIES_AT_ONCE = 4


def additive_scores(query: Heads, key: Heads, vector: Float[Array, "heads d_k"]) -> Scores:
    """Computes v^T tanh(q + k) for each head, query and key, in float32.

    It takes a few queries at a time, and again for the gradient, so that no array ever has the
    size of queries x keys x d_k.
    """

    @jax.checkpoint
    def of_one(query: Float[Array, "batch heads d_k"]) -> Float[Array, "batch heads keys"]:
        hidden = jnp.tanh(query[:, :, None].astype(jnp.float32) + key)
        return (hidden * vector[:, None]).sum(-1)

    scores = jax.lax.map(of_one, jnp.moveaxis(query, 2, 0), batch_size=_QUERIES_AT_ONCE)
    return jnp.moveaxis(scores, 0, 2)


class AdditiveAttention(MultiHeadAttention):
    """Scores each head by v^T tanh(x W^Q + m W^K), a network with one hidden layer of width d_k.

    It takes the arguments of `MultiHeadAttention`. With `d_memory`, what is attended to may have
    another width than the queries.

    >>> attention = AdditiveAttention(d_model=16, num_heads=2, d_memory=10, rngs=nnx.Rngs(0))
    >>> attention(jnp.ones((1, 3, 16)), jnp.ones((1, 5, 10))).shape
    (1, 3, 16)
    """

    def __init__(self, d_model: int, num_heads: int, *, rngs: nnx.Rngs, **options: Any) -> None:
        super().__init__(d_model, num_heads, rngs=rngs, **options)
        require(
            self.scaled, "Additive scores have no scaling to leave out. Unset scaled_attention."
        )
        initial = jax.random.normal(rngs.params(), (num_heads, self.d_k)) * self.d_k**-0.5
        self.score_vector = nnx.Param(initial)

    def _score_terms(
        self, query: Heads, key: Heads, bias: Scores | None
    ) -> tuple[Heads, Heads, Scores]:
        # The scores go in as the bias, beside a dot product of zeros, so masks work as ever.
        scores = additive_scores(query, key, self.score_vector[...])
        no_query, no_key = (jnp.zeros_like(x[..., :1]) for x in (query, key))
        return no_query, no_key, scores if bias is None else scores + bias
