"""Positional encodings (section 3.5): how a model is told the order of its tokens."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.layers.attention import Scores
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


class AttentionPositions(nnx.Module):
    """The interface of positions that act within self-attention, and not on the embeddings."""

    traits: ClassVar[Traits] = Traits()
    num_heads: int
    causal: bool

    def __call__(self, offsets: Int[Array, "batch queries keys"]) -> Scores | None:
        """Returns a bias for each offset, which is the key's position minus the query's."""
        return None

    def attention_arguments(self, positions: TokenPositions) -> dict[str, Any]:
        """Returns what else self-attention is called with, for tokens at these positions."""
        return {}


class PositionalEncoding(nnx.Module):
    """The interface of all kinds of positions. By itself it tells the model nothing."""

    traits: ClassVar[Traits] = Traits()
    limit: float = math.inf  # the length of the longest sentence that it can represent

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        pass

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        """Returns the embedded tokens `x` with their positions encoded."""
        return x

    def of_source(self, positions: TokenPositions) -> TokenPositions:
        """Renumbers a source's positions, for a kind that must tell them from a target's."""
        return positions

    def in_attention(self, *, causal: bool, rngs: nnx.Rngs) -> AttentionPositions | None:
        """Makes the part that acts within one stack's self-attention, if there is one."""
        return None


class SinusoidalPositions(PositionalEncoding):
    """Adds the paper's fixed sinusoids to the embeddings."""

    traits = Traits(EVERYTHING)

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        return x + sinusoids(positions, x.shape[-1])


class LearnedPositions(Embedding, PositionalEncoding):
    """Adds a learned vector for each position, as in row E of the paper's Table 3."""

    traits = Traits(EVERYTHING)

    def __init__(self, max_positions: int, d_model: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(max_positions, d_model, rngs=rngs)
        self.limit = max_positions

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:  # type: ignore[override]
        return x + super().__call__(positions)
