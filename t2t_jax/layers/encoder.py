"""The encoder stack (section 3.1, left half of figure 1)."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from t2t_jax.errors import require
from t2t_jax.layers.dropout import DropoutKey, split_key
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.masks import Mask, check_mask
from t2t_jax.layers.options import LayerOptions
from t2t_jax.layers.relative import RelativePositionBias
from t2t_jax.layers.residual import Vectors
from t2t_jax.layers.stack import Inputs, LayerWeights, Stack


class EncoderLayer(nnx.Module):
    """Self-attention, then the feed-forward network."""

    def __init__(self, options: LayerOptions, execution: Execution, rngs: nnx.Rngs) -> None:
        self.self_attention = options.make_attention(execution, rngs)
        self.self_attention_residual = options.make_residual(execution)
        self.feed_forward = options.make_feed_forward(execution, rngs)
        self.feed_forward_residual = options.make_residual(execution)

    def __call__(
        self, x: Vectors, mask: Mask | None, bias: Array | None, dropout_key: DropoutKey
    ) -> tuple[Vectors, Vectors]:
        """Returns the output, and the input of attention."""
        keys = split_key(dropout_key, 4)

        attending = self.self_attention_residual.input(x)
        y = self.self_attention(attending, None, mask, bias=bias, dropout_key=keys[0])
        x = self.self_attention_residual.add(x, y, keys[1])

        y = self.feed_forward_residual.input(x)
        y = self.feed_forward(y, dropout_key=keys[2])
        return self.feed_forward_residual.add(x, y, keys[3]), attending


class Encoder(Stack):
    """A stack of identical layers. `options` are the fields of `LayerOptions`.

    It takes vectors as they are. With a `vocab_size` it takes tokens too, which it embeds and
    gives the paper's positional encoding, unless it has a `position_bias`.

    >>> encoder = Encoder(2, vocab_size=50, d_model=16, d_ff=32, num_heads=2, rngs=nnx.Rngs(0))
    >>> encoder(jnp.array([[7, 8, 9]])).shape, encoder(jnp.ones((1, 5, 16))).shape
    ((1, 3, 16), (1, 5, 16))
    """

    def __init__(
        self,
        num_layers: int,
        *,
        vocab_size: int | None = None,
        position_bias: RelativePositionBias | None = None,
        execution: Execution = Execution(),
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        super().__init__(num_layers, vocab_size, position_bias, execution, options, rngs)
        require(
            not (position_bias and position_bias.causal),
            "An encoder's position_bias must not be causal.",
        )
        self.layers = nnx.List(
            [EncoderLayer(self.options, execution, rngs) for _ in range(num_layers)]
        )

    def __call__(
        self, x: Inputs, mask: Mask | None = None, *, dropout_key: DropoutKey = None
    ) -> Vectors:
        return self._run(x, mask, dropout_key)[0]

    def with_attention(
        self, x: Inputs, mask: Mask | None = None, *, dropout_key: DropoutKey = None
    ) -> tuple[Vectors, LayerWeights]:
        """The output, and every layer's attention weights."""
        output, inputs, mask, bias = self._run(x, mask, dropout_key)
        weights = [
            layer.self_attention.weights(y, None, mask, bias=bias)
            for layer, y in zip(self.layers, inputs, strict=True)
        ]
        return output, jnp.stack(weights)

    def _run(
        self, x: Inputs, mask: Mask | None, dropout_key: DropoutKey
    ) -> tuple[Vectors, list[Vectors], Mask | None, Array | None]:
        self._check_inputs(x)
        check_mask("mask", mask, len(x), x.shape[1], x.shape[1])
        x, mask, bias, dropout_key = self._whole_rows(x, mask, False, dropout_key)
        x, inputs = self.execution.through(
            self.layers, lambda layer, x, key: layer(x, mask, bias, key), x, dropout_key
        )
        return self._output(x), inputs, mask, bias
