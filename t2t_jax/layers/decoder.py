"""The decoder stack (section 3.1, right half of figure 1), and its cache."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Int

from t2t_jax.layers.attention import AttentionFunction, KeyValues
from t2t_jax.layers.dropout import DropoutKey, split_key
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.masks import Mask, made_causal
from t2t_jax.layers.options import LayerOptions
from t2t_jax.layers.residual import Vectors


class DecoderCache(NamedTuple):
    """Each layer's keys and values, so that decoding computes them only once."""

    past: list[KeyValues]  # of the decoder's own inputs, in a fixed number of slots
    memory: list[KeyValues]  # of the encoder's output
    used: Int[Array, ""]  # how many slots are filled


class DecoderLayer(nnx.Module):
    """Masked self-attention, attention to the encoder's output, then the feed-forward network."""

    def __init__(self, options: LayerOptions, attend: AttentionFunction, rngs: nnx.Rngs) -> None:
        self.self_attention = options.make_attention(attend, rngs)
        self.self_attention_residual = options.make_residual()
        self.cross_attention = options.make_attention(attend, rngs)
        self.cross_attention_residual = options.make_residual()
        self.feed_forward = options.make_feed_forward(rngs)
        self.feed_forward_residual = options.make_residual()

    def __call__(
        self,
        x: Vectors,
        memory: Vectors | KeyValues,
        mask: Mask,
        memory_mask: Mask | None,
        dropout_key: DropoutKey = None,
        past: KeyValues | None = None,
        slot: Int[Array, ""] | int = 0,
    ) -> tuple[Vectors, KeyValues]:
        """Returns the output, and the keys and values of x, written into `past` at `slot`."""
        keys = split_key(dropout_key, 6)

        y = self.self_attention_residual.input(x)
        own = self.self_attention.key_values(y)
        if past is not None:
            own = jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, slot, 2), past, own
            )
        y = self.self_attention(y, own, mask, dropout_key=keys[0])
        x = self.self_attention_residual.add(x, y, keys[1])

        y = self.cross_attention_residual.input(x)
        y = self.cross_attention(y, memory, memory_mask, dropout_key=keys[2])
        x = self.cross_attention_residual.add(x, y, keys[3])

        y = self.feed_forward_residual.input(x)
        y = self.feed_forward(y, dropout_key=keys[4])
        return self.feed_forward_residual.add(x, y, keys[5]), own


class Decoder(nnx.Module):
    """A stack of identical layers over vectors. `options` are the fields of `LayerOptions`."""

    def __init__(
        self, num_layers: int, *, rngs: nnx.Rngs, execution: Execution = Execution(), **options: Any
    ) -> None:
        self.execution = execution
        layer = LayerOptions(**options)
        self.layers = nnx.List(
            [DecoderLayer(layer, execution.attend, rngs) for _ in range(num_layers)]
        )
        self.final_norm = layer.make_final_norm()

    def __call__(
        self,
        x: Vectors,
        memory: Vectors,
        mask: Mask | None = None,
        memory_mask: Mask | None = None,
        *,
        dropout_key: DropoutKey = None,
    ) -> Vectors:
        """Decodes all positions at once. It is always causal; `mask` can only hide more."""
        causal = made_causal(mask, x.shape[1])

        def apply(layer: DecoderLayer, x: Vectors, key: DropoutKey) -> Vectors:
            return layer(x, memory, causal, memory_mask, key)[0]

        x = self.execution.through(self.layers, apply, x, dropout_key)
        return self.final_norm(x) if self.final_norm else x

    def init_cache(self, memory: Vectors, slots: int) -> DecoderCache:
        """Projects the encoder's output for every layer, and makes room for `slots` inputs."""
        projected = [layer.cross_attention.key_values(memory) for layer in self.layers]
        empty = jax.tree.map(
            lambda x: jnp.zeros_like(x, shape=(*x.shape[:2], slots, x.shape[3])), projected
        )
        return DecoderCache(past=empty, memory=projected, used=jnp.zeros((), jnp.int32))

    def extend(
        self,
        x: Vectors,
        cache: DecoderCache,
        mask: Bool[Array, "#batch length slots"] | None = None,
        memory_mask: Mask | None = None,
    ) -> tuple[Vectors, DecoderCache]:
        """Decodes new inputs, which take the cache's next free slots.

        Each attends to its own slot and all before it, or to those that `mask` shows.
        """
        if mask is None:
            own_slots = cache.used + jnp.arange(x.shape[1])
            mask = jnp.arange(cache.past[0].key.shape[2]) <= own_slots[None, :, None]
        updated = []
        for layer, past, memory in zip(self.layers, cache.past, cache.memory, strict=True):
            x, past = layer(x, memory, mask, memory_mask, past=past, slot=cache.used)
            updated.append(past)
        cache = cache._replace(past=updated, used=cache.used + x.shape[1])
        return (self.final_norm(x) if self.final_norm else x), cache
