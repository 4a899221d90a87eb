"""Everything that defines a model apart from its weights, and the part that each option picks."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp

from t2t_jax.compatibility import Capability, Traits, check_compatible, needing
from t2t_jax.errors import require, require_at_least, require_choice
from t2t_jax.layers import LayerOptions
from t2t_jax.layers.attention import head_sizes
from t2t_jax.layers.depth import Depth, FixedDepth
from t2t_jax.layers.extensions.adaptive_depth import AdaptiveDepth
from t2t_jax.layers.extensions.bart_positions import BartPositions
from t2t_jax.layers.extensions.fairseq_positions import FairseqPositions
from t2t_jax.layers.extensions.relative_positions import RelativePositions
from t2t_jax.layers.extensions.rotary_positions import RotaryPositions
from t2t_jax.layers.options import layer_parts
from t2t_jax.layers.positions import LearnedPositions, PositionalEncoding, SinusoidalPositions
from t2t_jax.model.decoder_kind import DecoderKind, LeftToRight
from t2t_jax.model.extensions.copying import PointerGenerator
from t2t_jax.model.extensions.layer_memory import ParallelLayers, WeightedLayers
from t2t_jax.model.extensions.non_autoregressive import NonAutoregressive
from t2t_jax.model.head import OutputHead, SoftmaxHead
from t2t_jax.model.memory import LastLayer, MemorySource
from t2t_jax.parallel.chips import Chip, chip_of
from t2t_jax.plugins import require_import_name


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
    adaptive_depth: bool = False  # each token of the encoder halts when it is ready
    ponder_cost: float = 0.01  # what a token then pays for each layer
    cross_attention: str = "last"  # which of the encoder's layers the decoder attends to
    copy: bool = False  # a pointer-generator output layer
    autoregressive: bool = True  # or else the length first, and then all tokens at once
    dtype: str = "auto"
    factory: str = ""  # "package.module:name" of the user's own Transformer

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "num_encoder_layers", "num_decoder_layers", "max_positions")
        require_at_least(0, self, "ponder_cost")
        require_choice("dtype", self.dtype, ("auto", "float32", "bfloat16"))
        d_k, _ = head_sizes(self.d_model, self.num_heads, self.d_k, self.d_v)
        require(
            self.positions != "rotary" or d_k % 2 == 0,
            f"positions=rotary turns pairs of features, so d_k ({d_k}) must be even.",
        )
        if self.factory:
            require_import_name("factory", self.factory)
        check_compatible(labelled_traits(self))

    @property
    def compute_dtype(self) -> jnp.dtype:
        """The dtype of the activations on this process's devices."""
        return jnp.dtype(dtype_on(self, chip_of()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(Architecture):
    """An architecture and the facts of its vocabulary. The defaults are the paper's base model.

    >>> TransformerConfig(vocab_size=8000, num_encoder_layers=3).d_model
    512
    """

    vocab_size: int = 37_000
    source_vocab_size: int | None = None  # where the source has a vocabulary of its own
    pad_id: int = 0
    source_pad_id: int | None = None  # where that vocabulary pads with another id
    start_id: int = 2  # the decoder's first input

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source_vocab_size:
            own = {"source_vocab_size": needing(Capability.TWO_VOCABULARIES)}
            check_compatible(labelled_traits(self) | own)
        for name in ("pad_id", "start_id"):
            token = getattr(self, name)
            require(
                0 <= token < self.vocab_size,
                f"{name} is {token}, outside the vocabulary of {self.vocab_size}.",
            )


class Parts(NamedTuple):
    """Makes each part that an option can replace. They take only `rngs`."""

    positions: Callable[..., PositionalEncoding]
    depth: Callable[..., Depth]
    memory_source: Callable[..., MemorySource]
    head: Callable[..., OutputHead]
    decoder_kind: Callable[..., DecoderKind]


def choose_parts(config: Architecture) -> Parts:
    """Turns the options into parts. Nothing else in the model reads these options."""
    d_model, relative = config.d_model, (config.relative_buckets, config.relative_distance)
    bart = partial(BartPositions, config.max_positions, d_model, config.norm_epsilon)
    positions: dict[str, Callable[..., PositionalEncoding]] = {
        "sinusoidal": SinusoidalPositions,
        "learned": partial(LearnedPositions, config.max_positions, d_model),
        "relative": partial(RelativePositions, config.num_heads, *relative),
        "rotary": partial(RotaryPositions, config.num_heads),
        "fairseq": FairseqPositions,
        "bart": partial(bart, scaled=False),
        "mbart": partial(bart, scaled=True),
    }
    depths = config.num_encoder_layers, config.num_decoder_layers
    adaptive = partial(AdaptiveDepth, d_model, depths[0], config.ponder_cost)
    memories: dict[str, Callable[..., MemorySource]] = {
        "last": LastLayer,
        "parallel": partial(ParallelLayers, *depths),
        "weighted": partial(WeightedLayers, *depths),
    }
    require_choice("cross_attention", config.cross_attention, memories)
    require_choice("positions", config.positions, positions)
    return Parts(
        positions[config.positions],
        adaptive if config.adaptive_depth else FixedDepth,
        memories[config.cross_attention],
        partial(PointerGenerator, d_model) if config.copy else SoftmaxHead,
        LeftToRight if config.autoregressive else partial(NonAutoregressive, d_model),
    )


def part_classes(config: Architecture) -> dict[str, Any]:
    """Returns the class of each part, by the key that chooses it."""
    parts = choose_parts(config)
    chosen = {
        "positions": parts.positions,
        "adaptive_depth": parts.depth,
        "cross_attention": parts.memory_source,
        "copy": parts.head,
        "autoregressive": parts.decoder_kind,
    }
    return {key: getattr(part, "func", part) for key, part in chosen.items()} | layer_parts(config)


def labelled_traits(config: Architecture, prefix: str = "") -> dict[str, Traits]:
    """Returns the traits of each part, by the setting that chooses it, such as "copy=True"."""
    parts = part_classes(config).items()
    return {f"{prefix}{key}={getattr(config, key)}": part.traits for key, part in parts}


def needs(config: Architecture, capability: Capability) -> bool:
    """Tells whether any of the model's parts needs this."""
    return any(capability in part.traits.needs for part in part_classes(config).values())


def decoder_kind(config: Architecture) -> type[DecoderKind]:
    return part_classes(config)["autoregressive"]


def position_limit(config: Architecture) -> float:
    """Returns the length of the longest sentence that the model can represent, in tokens."""
    return config.max_positions if config.positions in ("learned", "bart", "mbart") else math.inf


def dtype_on(config: Architecture, chip: Chip) -> str:
    """Names the dtype of the activations. "auto" is bfloat16 where that is faster."""
    if config.dtype == "auto":
        return "bfloat16" if chip.has_bfloat16 else "float32"
    return config.dtype
