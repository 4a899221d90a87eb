"""The Transformer of figure 1."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.decoding import Step
from t2t_jax.errors import require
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
from t2t_jax.model.halves import Decoded, Encoded
from t2t_jax.model.length import LengthPredictor
from t2t_jax.model.pointer import PointerGenerator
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
        options |= {"causal": config.autoregressive}
        self.decoder = Decoder(config.num_decoder_layers, position_bias=relative(True), **options)

        # Beyond the paper, and internal.
        self.pointer = PointerGenerator(config.d_model, rngs=rngs) if config.copy else None
        self.length = None if config.autoregressive else LengthPredictor(config.d_model, rngs=rngs)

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
        each row is one sentence, followed by any padding. A model that is not autoregressive reads
        the target as it is, with `pad_id` for each blank, and so needs its segments.
        """
        encoded = self.run_encoder(source, source_segments, dropout_key)
        return self.scores(self.run_decoder(encoded, target, target_segments, dropout_key))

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
        require(
            not self.pointer, "With copy, the output layer needs the source too. Call the model."
        )
        encoded = self.run_encoder(source, source_segments, dropout_key)
        return self.run_decoder(encoded, target, target_segments, dropout_key).features

    def run_encoder(
        self, source: Source, segments: Source | None, dropout_key: DropoutKey = None
    ) -> Encoded:
        """Internal: the first half of a call. Both halves take the same dropout key."""
        segments = self._segments("source", source, segments)
        memory = self.encode(source, segments, dropout_key=split_key(dropout_key, 3)[0])
        return Encoded(source, segments, memory)

    def run_decoder(
        self,
        source: Encoded,
        target: Target,
        segments: Target | None,
        dropout_key: DropoutKey = None,
        with_attention: bool = False,
    ) -> Decoded:
        """Internal: the second half, up to the output layer."""
        _, embedding_key, key = split_key(dropout_key, 3)
        x, masks = self._decoder_inputs(target, segments, source.segments, embedding_key)
        segments, cross = masks["mask"].queries, None
        if with_attention:
            x, _, cross = self.decoder.with_attention(x, source.memory, **masks, dropout_key=key)
        else:
            x = self.decoder(x, source.memory, **masks, dropout_key=key)
        return Decoded(x, segments, source, cross)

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
        encoded = self.run_encoder(source, segments)
        sentence, visible = encoded.segments.max(1, keepdims=True), encoded.segments[:, None, :] > 0

        def step(
            cache: DecoderCache, tokens: Array, parents: Array, position: Array
        ) -> tuple[Array, DecoderCache]:
            x = self.embed(self.embedding, tokens, position[None, None])
            x, cache = self.decoder.extend_beams(x, cache, parents, visible)
            return self.log_probs(
                Decoded(x, jnp.broadcast_to(sentence, tokens.shape), encoded)
            ), cache

        return step, self.decoder.init_cache(encoded.memory, capacity=capacity, beams=beams)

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
        """The paper's output layer, whose result is always float32. It leaves out copying."""
        logits = (self.output_embedding or self.embedding).logits(features)
        return logits if self.output_bias is None else logits + self.output_bias[...]

    def scores(self, decoded: Decoded) -> Float[Array, "batch length vocab"]:
        """Internal: the logits of the whole output layer."""
        logits = self.logits(decoded.features)
        return self.pointer(logits, decoded) if self.pointer else logits

    def log_probs(self, decoded: Decoded) -> Float[Array, "batch length vocab"]:
        """Internal: `scores`, normalised, as a pointer's are already."""
        return self.scores(decoded) if self.pointer else jax.nn.log_softmax(self.scores(decoded))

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
        require(
            self.config.autoregressive or segments is not None,
            "With autoregressive=False, pass target_segments: blanks look like padding.",
        )
        segments = self._segments("target", target, segments, len(source_segments))
        positions = segment_positions(segments)
        if self.config.autoregressive:
            target = jnp.where(positions == 0, self.config.start_id, jnp.roll(target, 1, axis=1))
        masks = {
            "mask": SegmentMask(segments, segments),
            "memory_mask": SegmentMask(segments, source_segments),
        }
        return self.embed(self.embedding, target, positions, key), masks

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
