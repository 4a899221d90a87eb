"""What the model's two halves give to the output layer and to the objectives of training."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Encoded(NamedTuple):
    tokens: Int[Array, "batch source_length"]
    segments: Int[Array, "batch source_length"]
    memory: Float[Array, "batch source_length d_model"]

    def repeated(self, times: int) -> "Encoded":
        """For several targets of each row, which stand one after the other."""
        return Encoded(*(jnp.repeat(x, times, axis=0) for x in self))


class Decoded(NamedTuple):
    features: Float[Array, "batch length d_model"]
    segments: Int[Array, "batch length"]
    source: Encoded
    cross_attention: Float[Array, "layers batch heads length source_length"] | None = None
