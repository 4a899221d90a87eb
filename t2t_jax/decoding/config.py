"""The `decode` section of a config, which a model folder keeps as its defaults."""

import dataclasses
from typing import Any

from t2t_jax.errors import require, require_at_least
from t2t_jax.settings import from_dict

MAX_BEAM_SIZE = 256
MAX_SENTENCE_TOKENS = 16_384


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodeConfig:
    """The defaults are the paper's (section 6.1)."""

    beam_size: int = 4  # 1 is greedy search
    length_penalty: float = 0.6  # alpha
    extra_length: int = 50  # a translation has at most this many tokens more than its source
    batch_size: int = 32  # sentences
    max_source_length: int | None = (
        None  # longer lines go in pieces; by default, the trained length
    )

    def __post_init__(self) -> None:
        require_at_least(1, self, "beam_size", "batch_size")
        require_at_least(0, self, "extra_length")
        require_at_least(2, self, "max_source_length")
        require(abs(self.length_penalty) <= 10, "length_penalty must lie between -10 and 10.")
        require(self.beam_size <= MAX_BEAM_SIZE, f"beam_size may be at most {MAX_BEAM_SIZE}.")
        for name in ("extra_length", "max_source_length"):
            require(
                (getattr(self, name) or 0) <= MAX_SENTENCE_TOKENS,
                f"{name} may be at most {MAX_SENTENCE_TOKENS:,}.",
            )

    def overridden(self, **settings: Any) -> "DecodeConfig":
        """A copy with those of the settings that are not None."""
        given = {name: value for name, value in settings.items() if value is not None}
        return from_dict(DecodeConfig, dataclasses.asdict(self) | given)
