"""Positional encodings (section 3.5): how a model is told the order of its tokens."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.layers.embedding import Embedding
from t2t_jax.layers.residual import Vectors

TokenPositions = Int[Array, "#batch #length"]


def sinusoids(positions: Int[Array, "*batch"], d_model: int) -> Float[Array, "*batch d_model"]:
    """Computes PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), with the cosine at 2i + 1.

    >>> sinusoids(jnp.arange(10), d_model=16).shape
    (10, 16)
    """
    dimension = jnp.arange(d_model)
    angles = positions[..., None] / 10_000 ** (dimension // 2 * 2 / d_model)
    return jnp.where(dimension % 2 == 0, jnp.sin(angles), jnp.cos(angles))


class SinusoidalPositions(nnx.Module):
    """Adds the paper's fixed sinusoids to the embeddings."""

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        return x + sinusoids(positions, x.shape[-1])


class LearnedPositions(Embedding):
    """Adds a learned vector for each position, as in row E of the paper's Table 3."""

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:  # type: ignore[override]
        return x + super().__call__(positions)


class NoPositions(nnx.Module):
    """Leaves the embeddings as they are, for a model whose positions act within attention."""

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        return x
