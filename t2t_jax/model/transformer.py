"""The Transformer of figure 1."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.decoding import Step
from t2t_jax.layers import (
    Decoder,
    DecoderCache,
    Embedding,
    Encoder,
    Execution,
    LayerOptions,
    RelativePositionBias,
    SegmentMask,
    segment_positions,
    sinusoids,
)
from t2t_jax.layers.dropout import DropoutKey, dropout, split_key
from t2t_jax.model.config import TransformerConfig
from t2t_jax.shapes import check_array

Source = Int[Array, "batch source_length"]
Target = Int[Array, "batch target_length"]


class AttentionWeights(NamedTuple):
    encoder: Float[Array, "layers batch heads source_length source_length"]
    decoder: Float[Array, "layers batch heads target_length target_length"]
    cross: Float[Array, "layers batch heads target_length source_length"]


class Transformer(nnx.Module):
    """An encoder and a decoder between embeddings and an output layer.

    >>> config = TransformerConfig(vocab_size=100, d_model=32, d_ff=64, num_heads=2)
    >>> model = Transformer(config, rngs=nnx.Rngs(0))
    >>> model(source=jnp.array([[5, 6, 7, 2]]), target=jnp.array([[8, 9, 2]])).shape
    (1, 3, 100)
    """

    def __init__(
        self, config: TransformerConfig, *, rngs: nnx.Rngs, execution: Execution = Execution()
    ) -> None:
        def table(size: int, needed: bool) -> Embedding | None:
            return Embedding(size, config.d_model, rngs=rngs) if needed else None

        self.config = config
        # A tied table is stored once, here. Plain JAX transforms would untie a second reference.
        self.embedding = Embedding(config.vocab_size, config.d_model, rngs=rngs)
        self.source_embedding = table(
            config.source_vocab_size or config.vocab_size,
            needed=config.source_vocab_size is not None or not config.tie_embeddings,
        )
        self.output_embedding = table(config.vocab_size, needed=not config.tie_embeddings)
        self.position_embedding = table(config.max_positions, needed=config.positions == "learned")
        self.output_bias = nnx.Param(jnp.zeros(config.vocab_size)) if config.output_bias else None

        def relative(causal: bool) -> RelativePositionBias | None:
            if config.positions != "relative":
                return None
            sizes = {
                "num_buckets": config.relative_buckets,
                "max_distance": config.relative_distance,
            }
            return RelativePositionBias(config.num_heads, causal=causal, rngs=rngs, **sizes)

        options = {f.name: getattr(config, f.name) for f in dataclasses.fields(LayerOptions)}
        options |= {"rngs": rngs, "execution": execution}
        self.encoder = Encoder(config.num_encoder_layers, position_bias=relative(False), **options)
        self.decoder = Decoder(config.num_decoder_layers, position_bias=relative(True), **options)

    def __call__(
        self,
        source: Source,
        target: Target,
        source_segments: Source | None = None,
        target_segments: Target | None = None,
        *,
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch target_length vocab"]:
        """Logits for each target token, given the source and the target tokens before it.

        Pass the target as it is to be predicted: the model shifts it right. Without segments,
        each row is one sentence, followed by any padding.
        """
        return self.logits(
            self.features(source, target, source_segments, target_segments, dropout_key=dropout_key)
        )

    def features(
        self,
        source: Source,
        target: Target,
        source_segments: Source | None = None,
        target_segments: Target | None = None,
        *,
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch target_length d_model"]:
        """The decoder's output: all of `__call__` but the output layer."""
        source_key, embedding_key, decoder_key = split_key(dropout_key, 3)
        source_segments = self._segments("source", source, source_segments)
        memory = self.encode(source, source_segments, dropout_key=source_key)
        x, masks = self._decoder_inputs(target, target_segments, source_segments, embedding_key)
        return self.decoder(x, memory, **masks, dropout_key=decoder_key)

    def encode(
        self, source: Source, segments: Source | None = None, *, dropout_key: DropoutKey = None
    ) -> Float[Array, "batch source_length d_model"]:
        """The encoder's output, which the decoder attends to."""
        embedding_key, encoder_key = split_key(dropout_key, 2)
        x, mask = self._encoder_inputs(source, segments, embedding_key)
        return self.encoder(x, mask, dropout_key=encoder_key)

    def attention_weights(
        self,
        source: Source,
        target: Target,
        source_segments: Source | None = None,
        target_segments: Target | None = None,
    ) -> AttentionWeights:
        """Of every layer and head. The decoder's query i is the one that predicts target[i]."""
        x, mask = self._encoder_inputs(source, source_segments, None)
        memory, encoder = self.encoder.with_attention(x, mask)
        x, masks = self._decoder_inputs(target, target_segments, mask.keys, None)
        weights: Any = self.decoder.with_attention(x, memory, **masks, dropout_key=None)[1:]
        return AttentionWeights(encoder, *weights)

    def start_decoding(
        self, source: Source, segments: Source | None = None, *, capacity: int, beams: int = 1
    ) -> tuple[Step[DecoderCache], DecoderCache]:
        """Encodes one sentence in each row. Returns a step function for search, and its state."""
        segments = self._segments("source", source, segments)

        def step(
            cache: DecoderCache, tokens: Array, parents: Array, position: Array
        ) -> tuple[Array, DecoderCache]:
            x = self.embed(self.embedding, tokens, position[None, None])
            x, cache = self.decoder.extend_beams(x, cache, parents, segments[:, None, :] > 0)
            return jax.nn.log_softmax(self.logits(x)), cache

        memory = self.encode(source, segments)
        return step, self.decoder.init_cache(memory, capacity=capacity, beams=beams)

    def embed(
        self,
        embedding: Embedding,
        tokens: Int[Array, "batch length"],
        positions: Int[Array, "#batch #length"],
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch length d_model"]:
        """Dropout(embedding * sqrt(d_model) + positional encoding)."""
        x = embedding(tokens)
        if self.position_embedding:
            x += self.position_embedding(positions)
        elif self.config.positions == "sinusoidal":
            x += sinusoids(positions, self.config.d_model)
        return dropout(x.astype(self.config.compute_dtype), self.config.dropout, dropout_key)

    @property
    def output_table(self) -> Float[Array, "vocab d_model"]:
        """The weights of the output layer."""
        return (self.output_embedding or self.embedding).table[...]

    def logits(self, features: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocab"]:
        """The output layer, whose result is always float32."""
        logits = (self.output_embedding or self.embedding).logits(features)
        return logits if self.output_bias is None else logits + self.output_bias[...]

    def _encoder_inputs(
        self, source: Source, segments: Source | None, dropout_key: DropoutKey
    ) -> tuple[Array, SegmentMask]:
        segments = self._segments("source", source, segments)
        embedding = self.source_embedding or self.embedding
        x = self.embed(embedding, source, segment_positions(segments), dropout_key)
        return x, SegmentMask(segments, segments)

    def _decoder_inputs(
        self, target: Target, segments: Target | None, source_segments: Source, key: DropoutKey
    ) -> tuple[Array, dict[str, SegmentMask]]:
        """Each sentence shifted right, with the masks of self-attention and cross-attention."""
        segments = self._segments("target", target, segments, len(source_segments))
        positions = segment_positions(segments)
        shifted = jnp.where(positions == 0, self.config.start_id, jnp.roll(target, 1, axis=1))
        masks = {
            "mask": SegmentMask(segments, segments),
            "memory_mask": SegmentMask(segments, source_segments),
        }
        return self.embed(self.embedding, shifted, positions, key), masks

    def _segments(
        self, name: str, tokens: Array, given: Array | None, batch: int | None = None
    ) -> Int[Array, "batch length"]:
        check_array(name, tokens, jnp.integer, batch=batch, length=None)
        if given is None:
            return jnp.asarray(tokens != self.config.pad_id, jnp.int32)
        check_array(
            f"{name}_segments", given, jnp.integer, batch=len(tokens), length=tokens.shape[1]
        )
        return given
