"""What the model's two halves give to the output layer and to the objectives of training."""

from typing import NamedTuple

from jaxtyping import Array, Float, Int


class Encoded(NamedTuple):
    tokens: Int[Array, "batch source_length"]
    segments: Int[Array, "batch source_length"]
    memory: Float[Array, "batch source_length d_model"]


class Decoded(NamedTuple):
    features: Float[Array, "batch length d_model"]
    segments: Int[Array, "batch length"]
    source: Encoded
    cross_attention: Float[Array, "layers batch heads length source_length"] | None = None
