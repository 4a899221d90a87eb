"""The Transformer of figure 1."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax import layers
from t2t_jax.decoding import Step
from t2t_jax.errors import require
from t2t_jax.layers import Embedding, Execution, SegmentMask, segment_positions
from t2t_jax.layers.cache import CacheView, DecoderCache, advance_beams
from t2t_jax.layers.dropout import DropoutKey, dropout, split_key
from t2t_jax.layers.options import layer_keywords
from t2t_jax.model.config import Parts, TransformerConfig
from t2t_jax.model.outputs import (
    AttentionWeights,
    DecoderOutput,
    EncoderOutput,
    Logits,
    Source,
    Target,
)
from t2t_jax.shapes import check_array


class Transformer(nnx.Module):
    """An encoder and a decoder, between embeddings and an output layer.

    >>> config = TransformerConfig(vocab_size=100, d_model=32, d_ff=64, num_heads=2)
    >>> model = Transformer(config, rngs=nnx.Rngs(0))
    >>> model(source=jnp.array([[5, 6, 7, 2]]), target=jnp.array([[8, 9, 2]])).shape
    (1, 3, 100)
    """

    def __call__(
        self,
        source: Source,
        target: Target,
        source_segments: Source | None = None,
        target_segments: Target | None = None,
        *,
        dropout_key: DropoutKey = None,
    ) -> Logits:
        """Returns the logits of each target token, given the source and the tokens before it.

        Segments number the sentences of a packed row from 1, with 0 for padding. By default a row
        is one sentence, followed by any padding. Without a key there is no dropout.
        """
        encoded = self.run_encoder(source, source_segments, dropout_key)
        decoded = self.run_decoder(encoded, target, target_segments, dropout_key)
        return self.output_layer(decoded)

    def encode(
        self, source: Source, segments: Source | None = None, *, dropout_key: DropoutKey = None
    ) -> Float[Array, "batch source_length d_model"]:
        """Returns a vector for each source token. This is the left half of figure 1."""
        embedding_key, key = split_key(dropout_key, 2)
        x, mask = self._embed_source(source, segments, embedding_key)
        return self.encoder(x, mask, dropout_key=key)

    def run_decoder(
        self,
        source: EncoderOutput,
        target: Target,
        segments: Target | None = None,
        dropout_key: DropoutKey = None,
        *,
        with_attention: bool = False,
    ) -> DecoderOutput:
        """Returns a vector for each target token. This is the right half of figure 1."""
        _, embedding_key, key = split_key(dropout_key, 3)
        segments = self._segments("target", target, segments, len(source.tokens))
        shifted = self.decoder_kind.inputs(target, segments, self.config.start_id)
        x = self.embed(self.embedding, shifted, segment_positions(segments), embedding_key)
        decode: Any = self.decoder.with_attention if with_attention else self.decoder
        mask, memory_mask = SegmentMask(segments, segments), SegmentMask(segments, source.segments)
        output = decode(x, source.for_decoder, mask=mask, memory_mask=memory_mask, dropout_key=key)
        features, *attention = output if with_attention else [output]
        return DecoderOutput(features, segments, source, *attention)

    def embed(
        self,
        embedding: Embedding,
        tokens: Int[Array, "batch length"],
        positions: Int[Array, "#batch #length"],
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch length d_model"]:
        """Computes Dropout(embedding * sqrt(d_model) + positional encoding), for either side."""
        x = self.position_embedding(embedding(tokens), positions)
        return dropout(x.astype(self.config.compute_dtype), self.config.dropout, dropout_key)

    def logits(self, features: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocab"]:
        """Applies the output layer's linear map, whose result is always float32 (section 3.4)."""
        logits = (self.output_embedding or self.embedding).logits(features)
        return logits if self.output_bias is None else logits + self.output_bias[...]

    def __init__(
        self, config: TransformerConfig, *, rngs: nnx.Rngs, execution: Execution = Execution()
    ) -> None:
        def table(size: int, needed: bool) -> Embedding | None:
            return Embedding(size, config.d_model, rngs=rngs) if needed else None

        self.config, parts = config, Parts(config, rngs)
        shared: dict[str, Any] = layer_keywords(config) | {"execution": execution, "rngs": rngs}
        # A tied table is stored once, here. Plain JAX transforms would untie a second reference.
        self.embedding = Embedding(config.vocab_size, config.d_model, rngs=rngs)
        self.source_embedding = table(
            config.source_vocab_size or config.vocab_size,
            needed=config.source_vocab_size is not None or not config.tie_embeddings,
        )
        self.output_embedding = table(config.vocab_size, needed=not config.tie_embeddings)
        self.output_bias = nnx.Param(jnp.zeros(config.vocab_size)) if config.output_bias else None
        self.position_embedding = parts.positions()
        self.encoder = layers.Encoder(
            config.num_encoder_layers, position_bias=parts.position_bias(causal=False), **shared
        )
        self.decoder = layers.Decoder(
            config.num_decoder_layers,
            causal=config.decoder_kind.causal,
            position_bias=parts.position_bias(causal=True),
            **shared,
        )
        # These come last, so that a seed gives the paper's weights the same values without them.
        self.encoder.depth = parts.depth()
        self.memory_source, self.head = nnx.data(parts.memory_source()), nnx.data(parts.head())
        self.decoder_kind = config.decoder_kind(config.d_model, rngs=rngs)

    def run_encoder(
        self, source: Source, segments: Source | None = None, dropout_key: DropoutKey = None
    ) -> EncoderOutput:
        """Encodes the source for `run_decoder`, which takes the same dropout key."""
        segments, key = self._segments("source", source, segments), split_key(dropout_key, 3)[0]
        if not self.config.reads_every_layer:
            return EncoderOutput(source, segments, self.encode(source, segments, dropout_key=key))
        embedding_key, key = split_key(key, 2)
        x, mask = self._embed_source(source, segments, embedding_key)
        outputs, terms = self.encoder.states(x, mask, dropout_key=key)
        by_layer = self.memory_source and self.memory_source(outputs)
        return EncoderOutput(source, segments, outputs[-1], by_layer, terms)

    def output_layer(self, decoded: DecoderOutput) -> Logits:
        """Turns the decoder's vectors into logits, each position on its own."""
        logits = self.logits(decoded.features)
        return self.head(logits, decoded) if self.head else logits

    def start_decoding(
        self, source: Source, segments: Source | None = None, *, capacity: int, beams: int = 1
    ) -> tuple[Step[DecoderCache], DecoderCache]:
        """Encodes one sentence in each row, and prepares to decode from a cache.

        Args:
            source: The source's token ids.
            segments: 1 for each token and 0 for padding. By default `pad_id` tells them apart.
            capacity: The most tokens that will be generated.
            beams: How many hypotheses grow side by side for each sentence.

        Returns:
            The step function and its first state, as `beam_search` and `sample` take them.
        """
        encoded = self.run_encoder(source, segments)
        sentence = encoded.segments.max(1, keepdims=True).repeat(beams, axis=1)

        def step(
            cache: DecoderCache, tokens: Array, parents: Array, position: Array
        ) -> tuple[Array, DecoderCache]:
            for name, x in (("tokens", tokens), ("parents", parents)):
                check_array(name, x, jnp.integer, batch=len(source), beams=beams)
            return cached_step(
                self, encoded, sentence, cache, tokens, parents, position[None, None]
            )

        return step, self.decoder.init_cache(encoded.for_decoder, capacity=capacity, beams=beams)

    def step_decoder(
        self,
        tokens: Int[Array, "batch length"],
        positions: Int[Array, "#batch #length"],
        view: CacheView,
    ) -> tuple[Float[Array, "batch length d_model"], list[layers.KeyValues]]:
        """Does for the newest tokens what `run_decoder` does for all, as `Decoder.step` says."""
        return self.decoder.step(self.embed(self.embedding, tokens, positions), view)

    def features(
        self,
        source: Source,
        target: Target,
        source_segments: Source | None = None,
        target_segments: Target | None = None,
        *,
        dropout_key: DropoutKey = None,
    ) -> Float[Array, "batch target_length d_model"]:
        """Returns the decoder's vectors, which `output_loss` takes along with `output_table`."""
        require(
            not self.head,
            "This model's output layer needs the source too. Call the model.",
        )
        encoded = self.run_encoder(source, source_segments, dropout_key)
        return self.run_decoder(encoded, target, target_segments, dropout_key).features

    @property
    def output_table(self) -> Float[Array, "vocab d_model"]:
        """The weights of the output layer."""
        return (self.output_embedding or self.embedding).table[...]

    def attention_weights(
        self,
        source: Source,
        target: Target,
        source_segments: Source | None = None,
        target_segments: Target | None = None,
    ) -> AttentionWeights:
        """Returns the weights of every layer and head. The decoder's query i predicts target[i]."""
        _, encoder = self.encoder.with_attention(*self._embed_source(source, source_segments))
        encoded = self.run_encoder(source, source_segments)
        decoded: Any = self.run_decoder(encoded, target, target_segments, with_attention=True)
        return AttentionWeights(encoder, decoded.self_attention, decoded.cross_attention)

    def _embed_source(
        self, source: Source, segments: Source | None, dropout_key: DropoutKey = None
    ) -> tuple[Array, SegmentMask]:
        segments = self._segments("source", source, segments)
        embedding = self.source_embedding or self.embedding
        # BART has positions for each side, and `embed` is not told the side in another way.
        of_source = getattr(self.position_embedding, "of_source", jnp.asarray)
        x = self.embed(embedding, source, of_source(segment_positions(segments)), dropout_key)
        return x, SegmentMask(segments, segments)

    def _segments(
        self, name: str, tokens: Array, given: Array | None, batch: int | None = None
    ) -> Int[Array, "batch length"]:
        check_array(name, tokens, jnp.integer, batch=batch, length=None)
        if given is None:
            require(
                name == "source" or not self.decoder_kind.reads_padding,
                "For this decoder, pass target_segments: its masked tokens look like padding.",
            )
            own = self.config.source_pad_id if name == "source" else None
            return jnp.asarray(tokens != (self.config.pad_id if own is None else own), jnp.int32)
        check_array(
            f"{name}_segments", given, jnp.integer, batch=len(tokens), length=tokens.shape[1]
        )
        return given


def cached_step(
    model: Transformer,
    source: EncoderOutput,
    segments: Int[Array, "batch beams"],
    cache: DecoderCache,
    tokens: Int[Array, "batch beams"],
    parents: Int[Array, "batch beams"],
    positions: Int[Array, "#batch #beams"],
) -> tuple[Float[Array, "batch beams vocab"], DecoderCache]:
    """Returns the next log-probabilities of each beam, which translates the sentence `segments`."""
    view, cache = advance_beams(cache, parents, SegmentMask(segments, source.segments))
    features, past = model.step_decoder(tokens, positions, view)
    logits = model.output_layer(DecoderOutput(features, segments, source))
    return jax.nn.log_softmax(logits), cache._replace(past=past)
