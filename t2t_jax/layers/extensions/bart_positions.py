"""The positions of BART (Lewis et al. 2020) and mBART: learned for each side, then normalised."""

import jax
import jax.numpy as jnp
from flax import nnx

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.layers.embedding import look_up
from t2t_jax.layers.positions import PositionalEncoding, TokenPositions
from t2t_jax.layers.residual import LayerNorm, Vectors, normalise

UNUSED_ROWS = 2  # fairseq counts positions from after the id of padding


class _Side(nnx.Module):
    def __init__(self, max_positions: int, d_model: int, epsilon: float, rngs: nnx.Rngs) -> None:
        shape = max_positions + UNUSED_ROWS, d_model
        self.table = nnx.Param(jax.random.normal(rngs.params(), shape) * d_model**-0.5)
        self.norm = LayerNorm(d_model, epsilon, centred=True, use_bias=True, norm=normalise)

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        return self.norm(x + look_up(self.table[...], positions + UNUSED_ROWS))


class BartPositions(PositionalEncoding):
    """Computes LayerNorm(embedding + position), with a table and a norm for each side.

    mBART's embeddings are `scaled` by sqrt(d_model), as the paper's are, and BART's are not.
    """

    traits = Traits(EVERYTHING)

    def __init__(
        self, max_positions: int, d_model: int, epsilon: float, *, scaled: bool, rngs: nnx.Rngs
    ) -> None:
        self.limit, self.scale = max_positions, 1.0 if scaled else d_model**-0.5
        self.encoder = _Side(max_positions, d_model, epsilon, rngs)
        self.decoder = _Side(max_positions, d_model, epsilon, rngs)

    def of_source(self, positions: TokenPositions) -> TokenPositions:
        return ~positions

    def __call__(self, x: Vectors, positions: TokenPositions) -> Vectors:
        x, is_source = x.astype(jnp.float32) * self.scale, positions[..., None] < 0
        return jnp.where(is_source, self.encoder(x, ~positions), self.decoder(x, positions))
