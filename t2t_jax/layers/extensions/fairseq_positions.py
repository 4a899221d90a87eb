"""The sinusoids of fairseq, with which M2M-100 and NLLB-200 were trained."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.layers.positions import PositionalEncoding, TokenPositions
from t2t_jax.layers.residual import Vectors

_FIRST = 2  # fairseq counts positions from after the id of padding


def fairseq_sinusoids(
    positions: Int[Array, "*batch"], d_model: int
) -> Float[Array, "*batch d_model"]:
    """Returns all sines and then all cosines, whose longest wavelength is exactly 10000 * 2 pi."""
    half = d_model // 2
    angles = (positions[..., None] + _FIRST) / 10_000 ** (jnp.arange(half) / max(half - 1, 1))
    filling = jnp.zeros_like(angles[..., : d_model % 2])
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles), filling], -1)


class FairseqPositions(PositionalEncoding):
    """Adds fairseq's fixed sinusoids to the embeddings."""

    traits = Traits(EVERYTHING)

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        return x + fairseq_sinusoids(positions, x.shape[-1])
