"""The affine map that attention and the feed-forward network are made of."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


class Linear(nnx.Module):
    """x W + b. The weights are float32; the product is computed in the dtype of x."""

    def __init__(self, d_in: int, d_out: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(nnx.initializers.xavier_uniform()(rngs.params(), (d_in, d_out)))
        self.bias = nnx.Param(jnp.zeros(d_out))

    def __call__(self, x: Float[Array, "*batch d_in"]) -> Float[Array, "*batch d_out"]:
        # As one matrix of tokens, the kernel's gradient needs no transposed copy of x.
        tokens = x.reshape(-1, x.shape[-1])
        y = tokens @ self.kernel[...].astype(x.dtype) + self.bias[...].astype(x.dtype)
        return y.reshape(*x.shape[:-1], y.shape[-1])
