"""A model's two tokenizers, and their files in a folder."""

import dataclasses
import hashlib

from etils import epath

from t2t_jax.data.tokenizers import sidecars
from t2t_jax.data.tokenizers.sentence_pieces import Tokenizer

VOCAB_FILE = "vocab.model"
SOURCE_VOCAB_FILE = "source_vocab.model"


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The source and target tokenizers. In a joint vocabulary, they are the same."""

    source: Tokenizer
    target: Tokenizer

    @property
    def joint(self) -> bool:
        return self.source.identity == self.target.identity

    @property
    def fingerprint(self) -> str:
        """Returns the hash that is saved with weights, so that a wrong vocabulary is refused."""
        languages = repr(self.target.languages).encode() if self.target.languages else b""
        return hashlib.sha256(self.source.identity + self.target.identity + languages).hexdigest()

    def in_languages(self, source_lang: str, target_lang: str) -> "Vocabulary":
        """Returns the tokenizers for one direction, which matters for NLLB and its like."""
        source, target = self.source.in_language(source_lang), self.target.in_language(target_lang)
        return Vocabulary(source, target)

    @classmethod
    def load(cls, folder: epath.Path) -> "Vocabulary":
        target = Tokenizer.load(folder / VOCAB_FILE)
        source_file = folder / SOURCE_VOCAB_FILE
        return cls(Tokenizer.load(source_file) if source_file.exists() else target, target)

    def save(self, folder: epath.Path) -> None:
        self.target.save(folder / VOCAB_FILE)
        if self.joint:
            for suffix in sidecars.ALL:
                (folder / SOURCE_VOCAB_FILE).with_suffix(suffix).unlink(missing_ok=True)
        else:
            self.source.save(folder / SOURCE_VOCAB_FILE)
