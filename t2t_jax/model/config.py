"""Everything that defines a model, apart from its weights."""

import dataclasses

import jax
import jax.numpy as jnp

from t2t_jax.errors import require
from t2t_jax.layers import LayerOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(LayerOptions):
    """What one chooses about a model: the `model` section of a config."""

    num_encoder_layers: int = 6
    num_decoder_layers: int = 6
    tie_embeddings: bool = True
    positions: str = "sinusoidal"
    max_positions: int = 1024  # of learned positions; sinusoids have no limit
    dtype: str = "auto"

    def __post_init__(self) -> None:
        sizes = "d_model d_ff num_heads d_k d_v num_encoder_layers num_decoder_layers max_positions"
        for name in (*sizes.split(), "norm_epsilon"):
            size = getattr(self, name)
            require(size is None or size > 0, f"{name} is {size}; it must be positive.")
        for name in ("dropout", "attention_dropout", "activation_dropout"):
            rate = getattr(self, name)
            require(0 <= rate < 1, f"{name} is {rate}; it must be at least 0 and below 1.")
        require(
            self.positions in ("sinusoidal", "learned"),
            f"positions is {self.positions!r}; choose sinusoidal or learned.",
        )
        require(
            self.dtype in ("auto", "float32", "bfloat16"),
            f"dtype is {self.dtype!r}; choose auto, float32 or bfloat16.",
        )

    @property
    def compute_dtype(self) -> jnp.dtype:
        """The dtype of activations: "auto" is bfloat16 on accelerators, float32 on a CPU."""
        if self.dtype == "auto":
            return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
        return jnp.dtype(self.dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(Architecture):
    """An architecture and the facts of its vocabulary. The defaults are the paper's base model."""

    vocab_size: int = 37_000
    source_vocab_size: int | None = None  # where the source has a vocabulary of its own
    pad_id: int = 0
    start_id: int = 2  # the decoder's first input

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("pad_id", "start_id"):
            token = getattr(self, name)
            require(
                0 <= token < self.vocab_size,
                f"{name} is {token}, outside the vocabulary of {self.vocab_size}.",
            )
