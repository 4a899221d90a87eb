"""Guided attention (Tachibana et al. 2018), for tasks that run from left to right."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t_jax.data.rows import Batch
from t2t_jax.layers.segments import Segments, segment_lengths, segment_positions
from t2t_jax.model import DecoderOutput, Transformer

WIDTH = 0.2  # g, as a share of the sentence


@dataclasses.dataclass(frozen=True)
class GuidedAttention:
    """Target token t of T pays 1 - exp(-(s/S - t/T)^2 / 2g^2) for its attention to token s of S.

    That attention is the mean of all layers and heads.
    """

    weight: float

    def __call__(
        self, model: Transformer, batch: Batch, decoded: DecoderOutput
    ) -> Float[Array, ""]:
        assert decoded.cross_attention is not None
        attention = decoded.cross_attention.mean((0, 2))
        apart = _progress(decoded.source.segments)[:, None] - _progress(decoded.segments)[..., None]
        cost = 1 - jnp.exp(-(apart**2) / (2 * WIDTH**2))
        return self.weight * (attention * cost).sum(where=decoded.segments[..., None] > 0)


def _progress(segments: Segments) -> Float[Array, "rows length"]:
    return segment_positions(segments) / segment_lengths(segments)
