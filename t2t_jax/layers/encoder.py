"""The encoder stack (section 3.1, left half of figure 1)."""

from typing import Any

from flax import nnx

from t2t_jax.layers.attention import AttentionFunction
from t2t_jax.layers.dropout import DropoutKey, split_key
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.masks import Mask
from t2t_jax.layers.options import LayerOptions
from t2t_jax.layers.residual import Vectors


class EncoderLayer(nnx.Module):
    """Self-attention, then the feed-forward network."""

    def __init__(self, options: LayerOptions, attend: AttentionFunction, rngs: nnx.Rngs) -> None:
        self.self_attention = options.make_attention(attend, rngs)
        self.self_attention_residual = options.make_residual()
        self.feed_forward = options.make_feed_forward(rngs)
        self.feed_forward_residual = options.make_residual()

    def __call__(self, x: Vectors, mask: Mask | None, dropout_key: DropoutKey) -> Vectors:
        keys = split_key(dropout_key, 4)

        y = self.self_attention_residual.input(x)
        y = self.self_attention(y, y, mask, dropout_key=keys[0])
        x = self.self_attention_residual.add(x, y, keys[1])

        y = self.feed_forward_residual.input(x)
        y = self.feed_forward(y, dropout_key=keys[2])
        return self.feed_forward_residual.add(x, y, keys[3])


class Encoder(nnx.Module):
    """A stack of identical layers over vectors. `options` are the fields of `LayerOptions`."""

    def __init__(
        self, num_layers: int, *, rngs: nnx.Rngs, execution: Execution = Execution(), **options: Any
    ) -> None:
        self.execution = execution
        layer = LayerOptions(**options)
        self.layers = nnx.List(
            [EncoderLayer(layer, execution.attend, rngs) for _ in range(num_layers)]
        )
        self.final_norm = layer.make_final_norm()

    def __call__(
        self, x: Vectors, mask: Mask | None = None, *, dropout_key: DropoutKey = None
    ) -> Vectors:
        x = self.execution.through(
            self.layers, lambda layer, x, key: layer(x, mask, key), x, dropout_key
        )
        return self.final_norm(x) if self.final_norm else x
