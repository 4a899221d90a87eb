"""The sizes and switches that encoder and decoder layers share."""

import dataclasses

from flax import nnx

from t2t_jax.errors import require, require_at_least, require_choice, require_fractions
from t2t_jax.layers.attention import MultiHeadAttention, head_sizes
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.feed_forward import ACTIVATIONS, FeedForward
from t2t_jax.layers.local import LocalAttention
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
    gated_activation: bool = False
    pre_norm: bool = False
    norm: str = "layer"  # or "rms", which has no mean and no bias
    norm_epsilon: float = 1e-6
    use_bias: bool = True
    scaled_attention: bool = True
    attention_window: int | None = None  # self-attention reaches this far to each side

    def __post_init__(self) -> None:
        require_at_least(1, self, "d_model", "d_ff", "num_heads", "d_k", "d_v", "attention_window")
        require(self.norm_epsilon > 0, f"norm_epsilon is {self.norm_epsilon}; it must be positive.")
        require_fractions(self, "dropout", "attention_dropout", "activation_dropout")
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("norm", self.norm, ("layer", "rms"))
        head_sizes(self.d_model, self.num_heads, self.d_k, self.d_v)

    # Internal: what the stacks build their layers with.

    def make_attention(self, execution: Execution, rngs: nnx.Rngs) -> MultiHeadAttention:
        attend = execution.attend
        return MultiHeadAttention(
            self.d_model,
            self.num_heads,
            d_k=self.d_k,
            d_v=self.d_v,
            dropout=self.attention_dropout,
            use_bias=self.use_bias,
            scaled=self.scaled_attention,
            attend=LocalAttention(attend) if self.attention_window else attend,
            rngs=rngs,
        )

    def make_feed_forward(self, execution: Execution, rngs: nnx.Rngs) -> FeedForward:
        return FeedForward(
            self.d_model,
            self.d_ff,
            activation=self.activation,
            gated=self.gated_activation,
            dropout=self.activation_dropout,
            use_bias=self.use_bias,
            execution=execution,
            rngs=rngs,
        )

    def make_residual(self, execution: Execution) -> Residual:
        return Residual(self.make_norm(execution), dropout=self.dropout, pre_norm=self.pre_norm)

    def make_norm(self, execution: Execution) -> LayerNorm:
        centred = self.norm == "layer"
        use_bias = centred and self.use_bias
        return LayerNorm(
            self.d_model, self.norm_epsilon, centred=centred, use_bias=use_bias, norm=execution.norm
        )
