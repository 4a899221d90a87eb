"""The sizes and switches that encoder and decoder layers share."""

import dataclasses

from flax import nnx

from t2t_jax.layers.attention import AttentionFunction, MultiHeadAttention
from t2t_jax.layers.feed_forward import FeedForward
from t2t_jax.layers.residual import LayerNorm, Residual


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerOptions:
    """The keyword arguments of `Encoder` and `Decoder`. The defaults are the paper's base model."""

    d_model: int = 512
    d_ff: int = 2048
    num_heads: int = 8
    d_k: int | None = None  # d_model / num_heads
    d_v: int | None = None  # d_model / num_heads
    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    activation: str = "relu"
    pre_norm: bool = False
    norm_epsilon: float = 1e-6

    def make_attention(self, attend: AttentionFunction, rngs: nnx.Rngs) -> MultiHeadAttention:
        return MultiHeadAttention(
            self.d_model,
            self.num_heads,
            d_k=self.d_k,
            d_v=self.d_v,
            dropout=self.attention_dropout,
            attend=attend,
            rngs=rngs,
        )

    def make_feed_forward(self, rngs: nnx.Rngs) -> FeedForward:
        return FeedForward(
            self.d_model,
            self.d_ff,
            activation=self.activation,
            dropout=self.activation_dropout,
            rngs=rngs,
        )

    def make_residual(self) -> Residual:
        norm = LayerNorm(self.d_model, self.norm_epsilon)
        return Residual(norm, dropout=self.dropout, pre_norm=self.pre_norm)

    def make_final_norm(self) -> LayerNorm | None:
        """Only a pre-norm stack needs one: a post-norm layer already ends in a norm."""
        return LayerNorm(self.d_model, self.norm_epsilon) if self.pre_norm else None
