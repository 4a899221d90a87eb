"""Rotary positions (Su et al. 2021), which turn queries and keys by their positions."""

import functools
from typing import Any

import jax.numpy as jnp
from flax import nnx

from t2t_jax.compatibility import Capability, Traits
from t2t_jax.layers.attention import Heads
from t2t_jax.layers.positions import (
    AttentionPositions,
    PositionalEncoding,
    TokenPositions,
    sinusoids,
)


def rotate(x: Heads, positions: TokenPositions) -> Heads:
    """Turns each pair of features (2i, 2i + 1) by the angle position / 10000^(2i / d_k).

    The product of a query and a key then depends on their positions only through the difference.
    """
    waves = sinusoids(positions, x.shape[-1])[:, None]
    sin, cos = waves[..., ::2], waves[..., 1::2]
    first, second = jnp.unstack(x.reshape(*x.shape[:-1], -1, 2), axis=-1)
    turned = jnp.stack([first * cos - second * sin, first * sin + second * cos], -1)
    return turned.reshape(x.shape).astype(x.dtype)


class Rotation(AttentionPositions):
    """Has one stack's self-attention rotate its queries and keys, before any kernel sees them."""

    traits = Traits(
        ~Capability.EXPORT, needs=Capability.POSITIONS_IN_ATTENTION | Capability.DOT_PRODUCT
    )

    def __init__(self, num_heads: int, causal: bool) -> None:
        self.num_heads, self.causal = num_heads, causal

    def attention_arguments(self, positions: TokenPositions) -> dict[str, Any]:
        return {"encode_positions": functools.partial(rotate, positions=positions)}


class RotaryPositions(PositionalEncoding):
    """Adds nothing to the embeddings, and gives each stack a `Rotation`."""

    traits = Rotation.traits

    def __init__(self, num_heads: int, *, rngs: nnx.Rngs) -> None:
        self.num_heads = num_heads

    def in_attention(self, *, causal: bool, rngs: nnx.Rngs) -> Rotation:
        return Rotation(self.num_heads, causal)
