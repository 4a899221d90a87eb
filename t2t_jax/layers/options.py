"""The sizes and switches that encoder and decoder layers share."""

import dataclasses
from typing import Any, TypedDict, cast

from t2t_jax.compatibility import Capability, Traits, check_compatible, needing
from t2t_jax.errors import require, require_at_least, require_choice, require_fractions
from t2t_jax.layers.attention import MultiHeadAttention, head_sizes
from t2t_jax.layers.extensions.additive_attention import AdditiveAttention
from t2t_jax.layers.extensions.local_attention import LocalAttention
from t2t_jax.layers.feed_forward import ACTIVATIONS
from t2t_jax.layers.patterns import AttentionPattern, FullAttention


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
    attention_scores: str = "dot"

    def __post_init__(self) -> None:
        require_at_least(1, self, "d_model", "d_ff", "num_heads", "d_k", "d_v", "attention_window")
        require(self.norm_epsilon > 0, f"norm_epsilon is {self.norm_epsilon}; it must be positive.")
        require_fractions(self, "dropout", "attention_dropout", "activation_dropout")
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("norm", self.norm, ("layer", "rms"))
        head_sizes(self.d_model, self.num_heads, self.d_k, self.d_v)
        unscaled = {"scaled_attention=False": needing(Capability.DOT_PRODUCT)}
        check_compatible(layer_traits(self) | ({} if self.scaled_attention else unscaled))


class LayerKeywords(TypedDict, total=False):
    """The fields of `LayerOptions` again, in the form that types keyword arguments."""

    d_model: int
    d_ff: int
    num_heads: int
    d_k: int | None
    d_v: int | None
    dropout: float
    attention_dropout: float
    activation_dropout: float
    activation: str
    gated_activation: bool
    pre_norm: bool
    norm: str
    norm_epsilon: float
    use_bias: bool
    scaled_attention: bool
    attention_window: int | None
    attention_scores: str


def layer_keywords(options: LayerOptions) -> LayerKeywords:
    """Returns the arguments that give a stack these options."""
    names = (field.name for field in dataclasses.fields(LayerOptions))
    return cast(LayerKeywords, {name: getattr(options, name) for name in names})


def attention_pattern(options: LayerOptions) -> AttentionPattern:
    window = options.attention_window
    return LocalAttention(window) if window else FullAttention()


def attention_class(options: LayerOptions) -> type[MultiHeadAttention]:
    classes = {"dot": MultiHeadAttention, "additive": AdditiveAttention}
    require_choice("attention_scores", options.attention_scores, classes)
    return classes[options.attention_scores]


def layer_parts(options: LayerOptions) -> dict[str, Any]:
    """Returns the class of each part of a layer, by the key that chooses it."""
    return {
        "attention_window": type(attention_pattern(options)),
        "attention_scores": attention_class(options),
    }


def layer_traits(options: LayerOptions) -> dict[str, Traits]:
    return {f"{key}={getattr(options, key)}": x.traits for key, x in layer_parts(options).items()}
