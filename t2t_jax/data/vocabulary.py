"""SentencePiece vocabularies: text to token ids and back."""

import dataclasses
import functools
import hashlib
import io
import re
from collections.abc import Iterable, Sequence

import sentencepiece
from etils import epath

from t2t_jax.errors import UserError, require
from t2t_jax.files import write_whole

VOCAB_FILE = "vocab.model"
SOURCE_VOCAB_FILE = "source_vocab.model"

_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class Tokenizer:
    """One SentencePiece model. Its special ids are whatever the model says they are."""

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._model = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self.piece_count: int = self._model.get_piece_size()
        self.unk_id: int = self._model.unk_id()
        self.eos_id: int = self._model.eos_id()
        # By default SentencePiece has no padding. Then it takes a new id after the last piece.
        self.pad_id: int = self._model.pad_id() if self._model.pad_id() >= 0 else self.piece_count
        self.size = max(self.piece_count, self.pad_id + 1)

    @classmethod
    def load(cls, path: epath.Path) -> "Tokenizer":
        require(path.exists(), f"The vocabulary {path} does not exist. Check the path.")
        damaged = f"{path} is not a SentencePiece model. Name, or restore, the .model file."
        require(serialized := path.read_bytes(), damaged)
        try:
            tokenizer = cls(serialized)
        except (RuntimeError, ValueError) as error:
            raise UserError(damaged) from error
        require(tokenizer.eos_id >= 0, f"{path} has no end token. Train it with an eos_id.")
        return tokenizer

    @classmethod
    def train(cls, sentences: Iterable[str], size: int, kind: str = "bpe") -> "Tokenizer":
        """Learns at most `size` pieces, with which any text comes back as it went in."""
        serialized = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=serialized,
                model_type=kind,
                vocab_size=size,
                hard_vocab_limit=False,
                normalization_rule_name="identity",  # the default, NFKC, rewrites punctuation
                remove_extra_whitespaces=False,
                byte_fallback=True,
                character_coverage=0.9999,
                max_sentence_length=2**14,
                pad_id=0,
                unk_id=1,
                eos_id=2,
                bos_id=-1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
                raise UserError(
                    f"data.vocab_size is {size}, but this corpus needs {needed[1]} pieces for its "
                    "characters and the 256 bytes alone. Raise it well above that."
                ) from error
            raise UserError(f"SentencePiece could not learn a vocabulary: {error}") from error
        return cls(serialized.getvalue())

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Each sentence's ids, ending in the end token."""
        return list(self._model.encode(list(sentences), add_eos=True))

    def decode(self, ids: Sequence[int]) -> str:
        """One line of text, even where byte pieces spell a line break."""
        text = self._model.decode([token for token in ids if token < self.piece_count])
        return _LINE_BREAKS.sub(" ", text).strip()

    @functools.cached_property
    def blank_ids(self) -> list[int]:
        """The tokens that show nothing, the end token among them."""
        return [token for token in range(self.size) if not self.decode([token])]


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The tokenizers of both sides. A joint vocabulary has the same one twice."""

    source: Tokenizer
    target: Tokenizer

    @property
    def joint(self) -> bool:
        return self.source.serialized == self.target.serialized

    @property
    def fingerprint(self) -> str:
        """Stored with weights, so that they are never used with another vocabulary."""
        return hashlib.sha256(self.source.serialized + self.target.serialized).hexdigest()

    @classmethod
    def load(cls, folder: epath.Path) -> "Vocabulary":
        target = Tokenizer.load(folder / VOCAB_FILE)
        source_file = folder / SOURCE_VOCAB_FILE
        return cls(Tokenizer.load(source_file) if source_file.exists() else target, target)

    def save(self, folder: epath.Path) -> None:
        write_whole(folder / VOCAB_FILE, self.target.serialized)
        if self.joint:
            (folder / SOURCE_VOCAB_FILE).unlink(missing_ok=True)
        else:
            write_whole(folder / SOURCE_VOCAB_FILE, self.source.serialized)
