"""The "Add & Norm" around every sub-layer (section 3.1)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.layers.dropout import DropoutKey, dropout

Vectors = Float[Array, "batch length d_model"]


class LayerNorm(nnx.Module):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, always computed in float32.

    Unless it is `centred`, the mean is taken as 0, which makes it RMS norm.
    """

    def __init__(self, d_model: int, epsilon: float, *, centred: bool, use_bias: bool) -> None:
        self.epsilon, self.centred = epsilon, centred
        self.scale = nnx.Param(jnp.ones(d_model))
        self.bias = nnx.Param(jnp.zeros(d_model)) if use_bias else None

    def __call__(self, x: Vectors) -> Vectors:
        y = x.astype(jnp.float32)
        if self.centred:
            y = y - y.mean(-1, keepdims=True)
        variance = jnp.square(y).mean(-1, keepdims=True)
        y = y * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...]
        return (y if self.bias is None else y + self.bias[...]).astype(x.dtype)


class Residual(nnx.Module):
    """Wraps a sub-layer, as `residual.add(x, sublayer(residual.input(x)), key)`.

    Post-norm, the paper's:  LayerNorm(x + Dropout(Sublayer(x)))
    Pre-norm:                x + Dropout(Sublayer(LayerNorm(x)))
    """

    def __init__(self, norm: LayerNorm, *, dropout: float, pre_norm: bool) -> None:
        self.norm = norm
        self.dropout = dropout
        self.pre_norm = pre_norm

    def input(self, x: Vectors) -> Vectors:
        return self.norm(x) if self.pre_norm else x

    def add(self, x: Vectors, sublayer_output: Vectors, dropout_key: DropoutKey) -> Vectors:
        x = x + dropout(sublayer_output, self.dropout, dropout_key)
        return x if self.pre_norm else self.norm(x)
