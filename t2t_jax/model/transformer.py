"""The Transformer of figure 1."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.layers import (
    Decoder,
    Embedding,
    Encoder,
    Execution,
    LayerOptions,
    SegmentMask,
    segment_positions,
    sinusoids,
)
from t2t_jax.layers.dropout import DropoutKey, dropout, split_key
from t2t_jax.model.config import TransformerConfig

Source = Int[Array, "batch source_length"]
Target = Int[Array, "batch target_length"]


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

        options = {f.name: getattr(config, f.name) for f in dataclasses.fields(LayerOptions)}
        self.encoder = Encoder(config.num_encoder_layers, rngs=rngs, execution=execution, **options)
        self.decoder = Decoder(config.num_decoder_layers, rngs=rngs, execution=execution, **options)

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
        source_segments = self._segments(source, source_segments)
        target_segments = self._segments(target, target_segments)
        encoder_key, embedding_key, decoder_key = split_key(dropout_key, 3)

        memory = self.encode(source, source_segments, dropout_key=encoder_key)
        positions = segment_positions(target_segments)
        shifted = jnp.where(positions == 0, self.config.start_id, jnp.roll(target, 1, axis=1))
        return self.decoder(
            self.embed(self.embedding, shifted, positions, embedding_key),
            memory,
            mask=SegmentMask(target_segments, target_segments),
            memory_mask=SegmentMask(target_segments, source_segments),
            dropout_key=decoder_key,
        )

    def encode(
        self, source: Source, segments: Source | None = None, *, dropout_key: DropoutKey = None
    ) -> Float[Array, "batch source_length d_model"]:
        """The encoder's output, which the decoder attends to."""
        segments = self._segments(source, segments)
        embedding_key, encoder_key = split_key(dropout_key, 2)
        embedding = self.source_embedding or self.embedding
        x = self.embed(embedding, source, segment_positions(segments), embedding_key)
        return self.encoder(x, SegmentMask(segments, segments), dropout_key=encoder_key)

    def embed(
        self,
        embedding: Embedding,
        tokens: Int[Array, "batch length"],
        positions: Int[Array, "#batch #length"],
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch length d_model"]:
        """Dropout(embedding * sqrt(d_model) + positional encoding)."""
        if self.position_embedding:
            encoding = self.position_embedding(positions)
        else:
            encoding = sinusoids(positions, self.config.d_model)
        x = (embedding(tokens) + encoding).astype(self.config.compute_dtype)
        return dropout(x, self.config.dropout, dropout_key)

    @property
    def output_table(self) -> Float[Array, "vocab d_model"]:
        """The weights of the output layer."""
        return (self.output_embedding or self.embedding).table[...]

    def logits(self, features: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocab"]:
        """The output layer, whose result is always float32."""
        table = self.output_table.astype(features.dtype)
        return jnp.einsum("...d,vd->...v", features, table, preferred_element_type=jnp.float32)

    def _segments(
        self, tokens: Int[Array, "batch length"], given: Int[Array, "batch length"] | None
    ) -> Int[Array, "batch length"]:
        return jnp.asarray(tokens != self.config.pad_id, jnp.int32) if given is None else given
