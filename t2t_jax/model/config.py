"""Everything that defines a model, apart from its weights."""

import dataclasses
import math

import jax.numpy as jnp

from t2t_jax.errors import require, require_at_least, require_choice
from t2t_jax.layers import LayerOptions
from t2t_jax.parallel.chips import Chip, chip_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(LayerOptions):
    """What one chooses about a model: the `model` section of a config."""

    num_encoder_layers: int = 6
    num_decoder_layers: int = 6
    tie_embeddings: bool = True
    output_bias: bool = False
    positions: str = "sinusoidal"
    max_positions: int = 1024  # of learned positions; the others have no limit
    relative_buckets: int = 32
    relative_distance: int = 128  # beyond which relative positions are all alike
    copy: bool = False  # a pointer-generator output layer
    autoregressive: bool = True  # or else the length first, and then all tokens at once
    dtype: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "num_encoder_layers", "num_decoder_layers", "max_positions")
        require_choice("positions", self.positions, ("sinusoidal", "learned", "relative"))
        require_choice("dtype", self.dtype, ("auto", "float32", "bfloat16"))
        if self.positions == "relative":
            mend = "Use sinusoidal or learned positions."
            require(
                not self.attention_window,
                "attention_window does not go with model.positions=relative, whose bias covers "
                f"every pair of positions. {mend}",
            )
            require(
                self.autoregressive,
                "autoregressive=False does not go with model.positions=relative, which leaves "
                f"the blanks of a sentence all alike. {mend}",
            )

    @property
    def departures(self) -> list[str]:
        """Internal: the switches that are on and make this another kind of model."""
        plain = {"copy": False, "autoregressive": True, "attention_window": None}
        return [key for key, value in plain.items() if getattr(self, key) != value]

    @property
    def position_limit(self) -> float:
        """Internal: the longest sentence that the model can represent, in tokens."""
        return self.max_positions if self.positions == "learned" else math.inf

    @property
    def compute_dtype(self) -> jnp.dtype:
        return jnp.dtype(self.dtype_on(chip_of()))

    def dtype_on(self, chip: Chip) -> str:
        """Internal: names the activations' dtype. "auto" is bfloat16 where that is faster."""
        if self.dtype == "auto":
            return "bfloat16" if chip.has_bfloat16 else "float32"
        return self.dtype


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(Architecture):
    """An architecture and the facts of its vocabulary. The defaults are the paper's base model."""

    vocab_size: int = 37_000
    source_vocab_size: int | None = None  # where the source has a vocabulary of its own
    pad_id: int = 0
    start_id: int = 2  # the decoder's first input

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.copy and self.source_vocab_size),
            "copy needs one vocabulary for both sides. Unset source_vocab_size.",
        )
        for name in ("pad_id", "start_id"):
            token = getattr(self, name)
            require(
                0 <= token < self.vocab_size,
                f"{name} is {token}, outside the vocabulary of {self.vocab_size}.",
            )
