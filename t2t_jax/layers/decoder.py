"""The decoder stack (section 3.1, right half of figure 1)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from t2t_jax.errors import UserError, require
from t2t_jax.layers.attention import KeyValues
from t2t_jax.layers.cache import DecoderCache, Write, write_from
from t2t_jax.layers.dropout import DropoutKey, split_key
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.masks import Mask, check_mask
from t2t_jax.layers.options import LayerOptions
from t2t_jax.layers.relative import RelativePositionBias
from t2t_jax.layers.residual import Vectors
from t2t_jax.layers.stack import Inputs, LayerWeights, Stack
from t2t_jax.shapes import check_array


class View(NamedTuple):
    """What the inputs of every layer may attend to."""

    mask: Mask | None
    bias: Float[Array, "#batch heads queries keys"] | None
    memory_mask: Mask | None


class Trace(NamedTuple):
    """What a layer computes on its way, for the cache and for showing attention."""

    own: KeyValues
    self_input: Vectors
    cross_input: Vectors | None


class DecoderLayer(nnx.Module):
    """Masked self-attention, attention to the encoder's output, then the feed-forward network."""

    def __init__(
        self, options: LayerOptions, cross: bool, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.self_attention = options.make_attention(execution, rngs)
        self.self_attention_residual = options.make_residual(execution)
        if cross:
            self.cross_attention = options.make_attention(execution, rngs)
            self.cross_attention_residual = options.make_residual(execution)
        self.feed_forward = options.make_feed_forward(execution, rngs)
        self.feed_forward_residual = options.make_residual(execution)

    def __call__(
        self,
        x: Vectors,
        memory: Vectors | KeyValues | None,
        view: View,
        dropout_key: DropoutKey = None,
        past: tuple[KeyValues, Write] | None = None,
    ) -> tuple[Vectors, Trace]:
        """With `past`, x's keys and values are written among those, and x attends to all."""
        keys = split_key(dropout_key, 6)

        self_input, cross_input = self.self_attention_residual.input(x), None
        own = self.self_attention.key_values(self_input)
        if past is not None:
            own = past[1](past[0], own)
        y = self.self_attention(self_input, own, view.mask, bias=view.bias, dropout_key=keys[0])
        x = self.self_attention_residual.add(x, y, keys[1])

        if memory is not None:
            cross_input = self.cross_attention_residual.input(x)
            y = self.cross_attention(cross_input, memory, view.memory_mask, dropout_key=keys[2])
            x = self.cross_attention_residual.add(x, y, keys[3])

        y = self.feed_forward_residual.input(x)
        y = self.feed_forward(y, dropout_key=keys[4])
        return self.feed_forward_residual.add(x, y, keys[5]), Trace(own, self_input, cross_input)


class Decoder(Stack):
    """A stack of identical causal layers. It takes the arguments and the inputs of `Encoder`.

    Without `cross_attention` it has no encoder to attend to, and is a language model. If it is not
    `causal`, each position sees the later ones too, and all must be decoded at once.

    >>> sizes = {"vocab_size": 50, "d_model": 16, "d_ff": 32, "num_heads": 2}
    >>> decoder = Decoder(2, cross_attention=False, rngs=nnx.Rngs(0), **sizes)
    >>> decoder.logits(decoder(jnp.array([[7, 8, 9]]))).shape
    (1, 3, 50)
    """

    def __init__(
        self,
        num_layers: int,
        *,
        cross_attention: bool = True,
        causal: bool = True,
        vocab_size: int | None = None,
        position_bias: RelativePositionBias | None = None,
        execution: Execution = Execution(),
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        super().__init__(num_layers, vocab_size, position_bias, execution, options, rngs)
        require(
            causal or not (position_bias and position_bias.causal),
            "With causal=False, the position_bias must not be causal either.",
        )
        self.has_cross_attention, self.causal = cross_attention, causal
        self.layers = nnx.List(
            DecoderLayer(self.options, cross_attention, execution, rngs) for _ in range(num_layers)
        )

    def __call__(
        self,
        x: Inputs,
        memory: Vectors | None = None,
        *,
        mask: Mask | None = None,
        memory_mask: Mask | None = None,
        dropout_key: DropoutKey = None,
    ) -> Vectors:
        """Decodes all positions at once. Later ones are hidden already; `mask` hides more."""
        return self._run(x, memory, mask, memory_mask, dropout_key)[0]

    def with_attention(
        self,
        x: Inputs,
        memory: Vectors | None = None,
        *,
        mask: Mask | None = None,
        memory_mask: Mask | None = None,
        dropout_key: DropoutKey = None,
    ) -> tuple[Vectors, LayerWeights, LayerWeights | None]:
        """The output, and every layer's weights of self-attention and of cross-attention."""
        output, traces, view = self._run(x, memory, mask, memory_mask, dropout_key)
        own, cross = [], []
        for layer, (_, self_input, cross_input) in zip(self.layers, traces, strict=True):
            own.append(layer.self_attention.weights(self_input, None, view.mask, bias=view.bias))
            if cross_input is not None:
                cross.append(layer.cross_attention.weights(cross_input, memory, memory_mask))
        return output, jnp.stack(own), jnp.stack(cross) if cross else None

    def logits(self, output: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocab"]:
        """The output layer, which is tied to the embedding."""
        if not self.embedding:
            raise UserError("Only a decoder with a vocab_size has logits.")
        return self.embedding.logits(output)

    def init_cache(
        self,
        memory: Vectors | None = None,
        *,
        capacity: int,
        beams: int = 1,
        batch_size: int | None = None,
        dtype: DTypeLike = jnp.float32,
    ) -> DecoderCache:
        """Projects the encoder's output for every layer, and makes room for `capacity` positions.

        `batch_size` and `dtype` are for a decoder that has no `memory` to take them from.
        """
        require(self.causal, "A decoder that is not causal cannot decode step by step.")
        self._check_memory(memory, batch_size)
        require(memory is not None or batch_size, "Without memory, the cache needs a batch_size.")
        like = jnp.zeros((batch_size, 1, 1), dtype) if memory is None else memory

        def zeros(*shape: int) -> Array:  # sharded as the batch is
            column = jnp.zeros_like(like[:, 0, 0]).reshape(-1, *(1,) * len(shape))
            return column + jnp.zeros(shape, like.dtype)

        heads, slots = self.options.num_heads, capacity * beams
        attentions = [layer.self_attention for layer in self.layers]
        return DecoderCache(
            past=[KeyValues(*(zeros(heads, slots, d) for d in (a.d_k, a.d_v))) for a in attentions],
            memory=[
                None if memory is None else layer.cross_attention.key_values(memory)
                for layer in self.layers
            ],
            ancestors=zeros(beams, slots).astype(bool),
            length=jnp.zeros((), jnp.int32),
        )

    def extend(
        self, x: Inputs, cache: DecoderCache, memory_mask: Mask | None = None
    ) -> tuple[Vectors, DecoderCache]:
        """Decodes the next positions, any number at once. All beams share them, as a prompt."""
        self._check_inputs(x)
        _, beams, slots = cache.ancestors.shape
        require(
            x.shape[1] * beams <= slots,
            f"x is longer than the cache's capacity of {slots // beams}.",
        )
        positions = cache.length + jnp.arange(x.shape[1])
        own = (positions[:, None] * beams == jnp.arange(slots)).cumsum(0) > 0
        visible = cache.ancestors[:, :1] | own

        def write(old: KeyValues, new: KeyValues) -> KeyValues:
            spread = KeyValues(*(jnp.repeat(x, beams, axis=2) for x in new))
            return write_from(cache.length * beams, old, spread)

        x, cache = self._advance(x, cache, positions, visible, memory_mask, write)
        ancestors = jnp.zeros_like(cache.ancestors) | visible[:, -1:]
        return x, cache._replace(ancestors=ancestors, length=cache.length + x.shape[1])

    def extend_beams(
        self,
        x: Float[Array, "batch beams d_model"] | Int[Array, "batch beams"],
        cache: DecoderCache,
        parents: Int[Array, "batch beams"],
        memory_mask: Mask | None = None,
    ) -> tuple[Float[Array, "batch beams d_model"], DecoderCache]:
        """Decodes one position of each beam, which goes on from its parent, as search asks."""
        self._check_inputs(x)
        batch, beams, slots = cache.ancestors.shape
        require(x.shape[1] == beams, f"x has {x.shape[1]} beams, and the cache has {beams}.")
        check_array("parents", parents, jnp.integer, batch=batch, beams=beams)
        first = cache.length * beams
        own = jax.nn.one_hot(first + jnp.arange(beams), slots, dtype=bool)
        visible = jnp.take_along_axis(cache.ancestors, parents[:, :, None], 1, mode="clip") | own
        write = functools.partial(write_from, first)
        x, cache = self._advance(x, cache, cache.length[None], visible, memory_mask, write)
        return x, cache._replace(ancestors=visible, length=cache.length + 1)

    def through_cache(
        self,
        x: Vectors,
        past: list[KeyValues],
        memory: list[KeyValues | None],
        view: View,
        write: Write,
    ) -> tuple[Vectors, list[KeyValues]]:
        """Internal: what `extend` is made of, for the search that manages the slots itself."""
        updated = []
        for layer, own, other in zip(self.layers, past, memory, strict=True):
            x, trace = layer(x, other, view, past=(own, write))
            updated.append(trace.own)
        return self._output(x), updated

    def _advance(
        self,
        x: Inputs,
        cache: DecoderCache,
        positions: Int[Array, " #length"],
        visible: Bool[Array, "batch length slots"],
        memory_mask: Mask | None,
        write: Write,
    ) -> tuple[Vectors, DecoderCache]:
        batch, beams, size = cache.ancestors.shape
        require(len(x) == batch, f"x has a batch of {len(x)}, and the cache has one of {batch}.")
        if projected := cache.memory[0]:
            check_mask("memory_mask", memory_mask, batch, x.shape[1], projected.key.shape[2])
        written_at = jnp.arange(size) // beams
        if window := self.options.attention_window:
            visible &= positions[:, None] - written_at <= window
        view = View(visible, self._bias(positions[None], written_at[None]), memory_mask)
        x = self._vectors(x, positions[None])
        x, past = self.through_cache(x, cache.past, cache.memory, view, write)
        return x, cache._replace(past=past)

    def _run(
        self,
        x: Inputs,
        memory: Vectors | None,
        mask: Mask | None,
        memory_mask: Mask | None,
        dropout_key: DropoutKey,
    ) -> tuple[Vectors, list[Trace], View]:
        self._check_inputs(x)
        batch, length = x.shape[:2]
        self._check_memory(memory, batch)
        check_mask("mask", mask, batch, length, length)
        if memory is None:
            require(memory_mask is None, "memory_mask is given without memory. Is it the mask?")
        else:
            check_mask("memory_mask", memory_mask, batch, length, memory.shape[1])
        x, mask, bias, dropout_key = self._whole_rows(x, mask, self.causal, dropout_key)
        view = View(mask, bias, memory_mask)
        x, traces = self.execution.through(
            self.layers, lambda layer, x, key: layer(x, memory, view, key), x, dropout_key
        )
        return self._output(x), traces, view

    def _check_memory(self, memory: Vectors | None, batch: int | None) -> None:
        if not self.has_cross_attention:
            require(memory is None, "memory is given, but this decoder has no cross_attention.")
            return
        require(memory is not None, "memory is missing. Pass it, or set cross_attention=False.")
        d_model = self.options.d_model
        check_array("memory", memory, jnp.floating, batch=batch, length=None, d_model=d_model)
