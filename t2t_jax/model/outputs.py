"""What the encoder and the decoder give, and what the parts around them know of the model."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.layers.depth import Halting
from t2t_jax.layers.dropout import DropoutKey
from t2t_jax.layers.positions import PositionalEncoding
from t2t_jax.model.memory import LayerMemory

Source = Int[Array, "batch source_length"]
Target = Int[Array, "batch target_length"]
Logits = Float[Array, "batch target_length vocab"]


class EncoderOutput(NamedTuple):
    """A source with its encoding. Segments number a row's sentences from 1, with 0 for padding."""

    tokens: Source
    segments: Source
    memory: Float[Array, "batch source_length d_model"]
    layer_memory: LayerMemory | None = None  # if the decoder's layers attend to different things
    halting: Halting | None = None  # if tokens may leave the encoder early

    @property
    def for_decoder(self) -> Array:
        """What the decoder attends to."""
        return self.memory if self.layer_memory is None else self.layer_memory

    def repeated(self, times: int) -> "EncoderOutput":
        """Repeats each row in place, for decoding several targets of it."""
        return jax.tree.map(lambda x: jnp.repeat(x, times, axis=0), self)


class DecoderOutput(NamedTuple):
    """The decoder's last vectors, with what they were made from. Attention is there on request."""

    features: Float[Array, "batch target_length d_model"]
    segments: Target
    source: EncoderOutput
    self_attention: Float[Array, "layers batch heads target_length target_length"] | None = None
    cross_attention: Float[Array, "layers batch heads target_length source_length"] | None = None


class AttentionWeights(NamedTuple):
    """The weights of each of the paper's three uses of attention (section 3.2.3)."""

    encoder: Float[Array, "layers batch heads source_length source_length"]
    decoder: Float[Array, "layers batch heads target_length target_length"]
    cross: Float[Array, "layers batch heads target_length source_length"]


class EncoderDecoder(Protocol):
    """The forward path of `Transformer`, for the parts that it is itself made of."""

    config: Any
    decoder_kind: Any
    position_embedding: PositionalEncoding

    def run_encoder(
        self, source: Source, segments: Source | None = None, dropout_key: DropoutKey = None
    ) -> EncoderOutput: ...

    def run_decoder(
        self,
        source: EncoderOutput,
        target: Target,
        segments: Target | None = None,
        dropout_key: DropoutKey = None,
    ) -> DecoderOutput: ...

    def output_layer(self, decoded: DecoderOutput) -> Logits: ...
