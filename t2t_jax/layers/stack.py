"""What the encoder and the decoder have in common: their inputs and their last norm."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.errors import require
from t2t_jax.layers.dropout import DropoutKey, dropout, split_key
from t2t_jax.layers.embedding import Embedding, sinusoids
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.local import WindowMask
from t2t_jax.layers.masks import Mask, SegmentMask, made_causal
from t2t_jax.layers.options import LayerOptions
from t2t_jax.layers.relative import RelativePositionBias
from t2t_jax.layers.residual import Vectors
from t2t_jax.layers.segments import segment_positions
from t2t_jax.shapes import check_array

Inputs = Vectors | Int[Array, "batch length"]
LayerWeights = Float[Array, "layers batch heads queries keys"]


class Stack(nnx.Module):
    def __init__(
        self,
        num_layers: int,
        vocab_size: int | None,
        position_bias: RelativePositionBias | None,
        execution: Execution,
        options: dict[str, Any],
        rngs: nnx.Rngs,
    ) -> None:
        require(num_layers >= 1, f"num_layers is {num_layers}; it must be at least 1.")
        self.options, self.execution = LayerOptions(**options), execution
        d_model = self.options.d_model
        self.embedding = Embedding(vocab_size, d_model, rngs=rngs) if vocab_size else None
        if position_bias:
            heads, wanted = position_bias.by_bucket.shape[1], self.options.num_heads
            require(heads == wanted, f"position_bias has {heads} heads, and num_heads is {wanted}.")
            require(not self.options.attention_window, "attention_window takes no position_bias.")
        self.position_bias = position_bias
        # A post-norm layer ends in a norm already.
        self.final_norm = self.options.make_norm(execution) if self.options.pre_norm else None

    def _check_inputs(self, x: Inputs) -> None:
        if self.embedding and getattr(x, "ndim", None) != 3:
            check_array("x", x, jnp.integer, batch=None, length=None)
        else:
            name = "x" if self.embedding else "x, for a stack without a vocab_size,"
            check_array(
                name, x, jnp.floating, batch=None, length=None, d_model=self.options.d_model
            )

    def _whole_rows(
        self, x: Inputs, mask: Mask | None, causal: bool, dropout_key: DropoutKey
    ) -> tuple[Vectors, Mask | None, Array | None, DropoutKey]:
        """The first layer's input, self-attention's mask and bias, and the layers' dropout key."""
        index = jnp.arange(x.shape[1])[None]
        if x.ndim == 2:
            key, dropout_key = split_key(dropout_key, 2)
            positions = segment_positions(mask.queries) if isinstance(mask, SegmentMask) else index
            x = dropout(self._vectors(x, positions), self.options.dropout, key)
        if window := self.options.attention_window:
            mask = WindowMask(mask, x.shape[1], window, causal)
        elif causal:
            mask = made_causal(mask, x.shape[1])
        return x, mask, self._bias(index, index), dropout_key

    def _vectors(self, x: Inputs, positions: Int[Array, "#batch #length"]) -> Vectors:
        if not self.embedding or x.ndim == 3:
            return x
        if self.position_bias:
            return self.embedding(x)
        return self.embedding(x) + sinusoids(positions, self.options.d_model)

    def _bias(
        self, queries: Int[Array, "#batch queries"], keys: Int[Array, "#batch keys"]
    ) -> Float[Array, "#batch heads queries keys"] | None:
        if not self.position_bias:
            return None
        return self.position_bias(keys[:, None, :] - queries[:, :, None])

    def _output(self, x: Vectors) -> Vectors:
        return self.final_norm(x) if self.final_norm else x
