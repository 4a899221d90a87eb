"""Scaled dot-product and multi-head attention (section 3.2)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.errors import require
from t2t_jax.layers.dropout import DropoutKey, dropout
from t2t_jax.layers.linear import Linear
from t2t_jax.layers.masks import Mask, SegmentMask

# Finite, so that a query with nothing to attend to gives an average and not NaN.
_HIDDEN = -1e30

# Anything with the arguments of `scaled_dot_product_attention`.
AttentionFunction = Callable[..., Float[Array, "batch heads queries d_v"]]


def scaled_dot_product_attention(
    query: Float[Array, "batch heads queries d_k"],
    key: Float[Array, "batch heads keys d_k"],
    value: Float[Array, "batch heads keys d_v"],
    mask: Mask | None = None,
    *,
    dropout_rate: float = 0.0,
    dropout_key: DropoutKey = None,
) -> Float[Array, "batch heads queries d_v"]:
    """Equation 1: softmax(Q K^T / sqrt(d_k)) V. The softmax is always in float32."""
    d_k = query.shape[-1]
    scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=jnp.float32)
    scores = scores * d_k**-0.5
    if mask is not None:
        visible = mask.dense() if isinstance(mask, SegmentMask) else mask
        scores = jnp.where(visible[:, None], scores, _HIDDEN)
    weights = dropout(jax.nn.softmax(scores), dropout_rate, dropout_key)
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(value.dtype), value)


def head_sizes(d_model: int, num_heads: int, d_k: int | None, d_v: int | None) -> tuple[int, int]:
    """d_k and d_v, each d_model / num_heads unless it is given."""
    require(
        d_model % num_heads == 0 or (d_k and d_v),
        f"num_heads ({num_heads}) does not divide d_model ({d_model}). "
        "Change one of them, or set d_k and d_v.",
    )
    return d_k or d_model // num_heads, d_v or d_model // num_heads


class KeyValues(NamedTuple):
    """What queries attend to, already projected and split into heads."""

    key: Float[Array, "batch heads keys d_k"]
    value: Float[Array, "batch heads keys d_v"]


class MultiHeadAttention(nnx.Module):
    """Concat(head_1, ..., head_h) W^O, with head_i = Attention(Q W_i^Q, K W_i^K, V W_i^V).

    `d_k` and `d_v` are independent, and default to d_model / num_heads.
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        *,
        d_k: int | None = None,
        d_v: int | None = None,
        dropout: float = 0.0,
        attend: AttentionFunction = scaled_dot_product_attention,
        rngs: nnx.Rngs,
    ) -> None:
        self.num_heads = num_heads
        self.d_k, self.d_v = head_sizes(d_model, num_heads, d_k, d_v)
        self.dropout = dropout
        self.attend = attend
        self.query = Linear(d_model, num_heads * self.d_k, rngs=rngs)
        self.key = Linear(d_model, num_heads * self.d_k, rngs=rngs)
        self.value = Linear(d_model, num_heads * self.d_v, rngs=rngs)
        self.output = Linear(num_heads * self.d_v, d_model, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "batch queries d_model"],
        memory: Float[Array, "batch keys d_model"] | KeyValues | None = None,
        mask: Mask | None = None,
        *,
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch queries d_model"]:
        """Attends from `x` to `memory`, or to `x` itself when there is none."""
        if not isinstance(memory, KeyValues):
            memory = self.key_values(x if memory is None else memory)
        query = self._split_heads(self.query(x))
        heads = self.attend(
            query, *memory, mask, dropout_rate=self.dropout, dropout_key=dropout_key
        )
        return self.output(heads.swapaxes(1, 2).reshape(*x.shape[:2], -1))

    def key_values(self, memory: Float[Array, "batch keys d_model"]) -> KeyValues:
        """Projects `memory` once, for many later calls."""
        return KeyValues(self._split_heads(self.key(memory)), self._split_heads(self.value(memory)))

    def _split_heads(
        self, x: Float[Array, "batch length heads*d"]
    ) -> Float[Array, "batch heads length d"]:
        return x.reshape(*x.shape[:2], self.num_heads, -1).swapaxes(1, 2)
