"""The `data` section of a config."""

import dataclasses
import math
from typing import Any

from t2t_jax.errors import require, require_at_least, require_choice

# Prepared rows hold 16-bit ids.
MAX_VOCAB_SIZE = 2**16
MAX_ROW_LENGTH = 16_384


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """The corpora of a run, and how they are filtered, tokenised and packed."""

    train: str | list[Any] = ""  # a corpus, or a list of corpora or of (corpus, weight)
    valid: str = ""
    test: str = ""
    source_lang: str = "en"
    target_lang: str = "de"
    prefix: str = ""  # goes before each source, as T5 and multilingual models need
    encoding: str = "utf-8"
    tfds_dir: str = ""  # TFDS's own default unless set
    deduplicate: bool = False
    max_length_ratio: float | None = None
    vocab_size: int = 37_000  # an upper bound; a small corpus may yield fewer pieces
    vocab_type: str = "bpe"
    joint_vocab: bool = True
    vocab: str = ""  # a SentencePiece model to use instead of training one
    source_vocab: str = ""  # with `vocab`, a separate SentencePiece model for the source
    row_length: int = 0  # in tokens; 0 fits the length to the corpus

    def __post_init__(self) -> None:
        require_at_least(0, self, "row_length")
        require_at_least(1, self, "vocab_size", "max_length_ratio")
        require(
            all(isinstance(entry, str) for entry in self.train)
            or all(map(_is_weighted, self.train)),
            "train must list either corpora, or pairs of a corpus and a positive weight.",
        )
        require_choice("vocab_type", self.vocab_type, ("bpe", "unigram"))
        for name, limit in (("vocab_size", MAX_VOCAB_SIZE), ("row_length", MAX_ROW_LENGTH)):
            require(getattr(self, name) <= limit, f"{name} may be at most {limit:,}.")
        require(
            self.source_lang != self.target_lang,
            f"source_lang and target_lang are both {self.source_lang!r}; give each its own name.",
        )
        require(self.vocab or not self.source_vocab, "source_vocab needs data.vocab as well.")

    @property
    def corpora(self) -> list[str]:
        """Returns the names of the training corpora."""
        entries = [self.train] if isinstance(self.train, str) else self.train
        return [entry if isinstance(entry, str) else entry[0] for entry in entries if entry]

    def require_corpora(self) -> None:
        """Refuses a config that names no training corpus."""
        require(self.corpora, "data.train is empty. Name a corpus: --config.data.train=CORPUS")

    @property
    def weights(self) -> list[float]:
        """Returns the training corpora's weights, or [] if they are simply concatenated."""
        return [entry[1] for entry in self.train if not isinstance(entry, str)]


def _is_weighted(entry: Any) -> bool:
    match entry:
        case [str(name), int(weight) | float(weight)]:
            return bool(name) and 0 < weight < math.inf
    return False
