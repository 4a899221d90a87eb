"""Rotary positions (Su et al. 2021), which turn queries and keys by their positions."""

import jax.numpy as jnp
from flax import nnx

from t2t_jax.errors import require
from t2t_jax.layers.attention import Heads
from t2t_jax.layers.positions import TokenPositions, sinusoids


class RotaryPositions(nnx.Module):
    """Turns each pair of features (2i, 2i + 1) by the angle position / 10000^(2i / d_k).

    The product of a query and a key then depends on their positions only through the difference.
    An `Encoder` or a `Decoder` takes it as its `position_bias`.

    >>> RotaryPositions()(jnp.ones((1, 2, 3, 8)), positions=jnp.arange(3)[None]).shape
    (1, 2, 3, 8)
    """

    def __call__(self, x: Heads, positions: TokenPositions) -> Heads:
        d_k = x.shape[-1]
        require(
            d_k % 2 == 0, f"Rotary positions turn pairs of features, so d_k ({d_k}) must be even."
        )
        waves = sinusoids(positions, d_k)[:, None]
        sin, cos = waves[..., ::2], waves[..., 1::2]
        first, second = jnp.unstack(x.reshape(*x.shape[:-1], -1, 2), axis=-1)
        turned = jnp.stack([first * cos - second * sin, first * sin + second * cos], -1)
        return turned.reshape(x.shape).astype(x.dtype)
