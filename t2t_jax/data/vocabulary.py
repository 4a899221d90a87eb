"""SentencePiece vocabularies: text to token ids and back."""

import dataclasses
import functools
import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import sentencepiece
from etils import epath
from jaxtyping import Bool

from t2t_jax.errors import UserError, require
from t2t_jax.files import read_json, write_json, write_whole

VOCAB_FILE = "vocab.model"
SOURCE_VOCAB_FILE = "source_vocab.model"
_IDS_ENDING = ".ids.json"  # beside a SentencePiece model whose pieces have other ids
_ADDED_ENDING = ".added.json"  # beside one that has further tokens

_LANGUAGE_TAG = re.compile(r">>[^<\s]+<<")
_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class Tokenizer:
    """One SentencePiece model. Its special ids are whatever the model says they are."""

    tags: Sequence[str] = ()  # such as >>de<<, which choose a Marian model's target language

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
        if (added := path.with_suffix(_ADDED_ENDING)).exists():
            return tokenizer.extended(read_json(added)["ids"])
        ids = path.with_suffix(_IDS_ENDING)
        return tokenizer.renumbered(read_json(ids)["ids"]) if ids.exists() else tokenizer

    def save(self, path: epath.Path) -> None:
        write_whole(path, self.serialized)
        for ending in (_IDS_ENDING, _ADDED_ENDING):
            path.with_suffix(ending).unlink(missing_ok=True)

    def extended(self, added: Mapping[str, int]) -> "Tokenizer":
        """Returns the same pieces, with a T5's added tokens after them."""
        return _Extended(self.serialized, added) if added else self

    def renumbered(self, ids: Mapping[str, int]) -> "Tokenizer":
        """The same pieces, with the ids of a Marian vocabulary."""
        return self if ids == self.ids else _Renumbered(self.serialized, ids)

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
        if len(sentences) == 1:  # for a list, SentencePiece starts threads
            return [self._model.encode(sentences[0], add_eos=True)]
        return list(self._model.encode(list(sentences), add_eos=True))

    def split(self, sentence: str) -> list[str]:
        """Returns the text of each token but the end token, unknown ones included."""
        return list(self._model.encode(sentence, out_type=str))

    def decode(self, ids: Sequence[int], unknowns: Iterable[str] = ()) -> str:
        """Returns one line of text, even where byte pieces spell a line break.

        Unknown tokens become the `unknowns` in turn, and are left out where there are none.
        """
        fillings = iter(unknowns)
        pieces = [
            next(fillings, "") if token == self.unk_id else self.pieces[token]
            for token in ids
            if token < self.size and token not in (self.eos_id, self.pad_id)
        ]
        return _LINE_BREAKS.sub(" ", self._spell(list(filter(None, pieces)))).strip()

    def language_tag(self, sentence: str) -> str:
        """The tag that the sentence begins with, if this vocabulary has tags."""
        if not (self.tags and (tag := _LANGUAGE_TAG.match(sentence))):
            return ""
        if tag[0] not in self.ids:
            raise UserError(f"This model has no tag {tag[0]}. It has {' '.join(self.tags):.400}")
        return tag[0]

    def prefixed(self, prefix: str, sentence: str) -> str:
        """A sentence's own language tag stays in front, and replaces the prefix's."""
        if tag := self.language_tag(sentence):
            return (
                tag + prefix.removeprefix(self.language_tag(prefix)).strip() + sentence[len(tag) :]
            )
        return prefix + sentence

    @functools.cached_property
    def pieces(self) -> list[str]:
        """By id."""
        pieces = self._model.id_to_piece(list(range(self.piece_count)))
        return [*pieces, "<pad>"][: self.size]

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {piece: token for token, piece in enumerate(self.pieces)}

    @property
    def identity(self) -> bytes:
        return self.serialized

    @functools.cached_property
    def blank_ids(self) -> list[int]:
        """The tokens that show nothing, the end token among them."""
        return [token for token in range(self.size) if not self.decode([token])]

    @property
    def banned_ids(self) -> list[int]:
        """Those that no target holds. Without byte pieces, some hold the unknown token."""
        return [self.pad_id, self.unk_id] if "<0x00>" in self.ids else [self.pad_id]

    def banned(self, table_size: int) -> Bool[np.ndarray, " table_size"]:
        """The same as flags, for a table that may have rows without a piece."""
        ids = np.arange(table_size)
        return np.isin(ids, self.banned_ids) | (ids >= self.size)

    def _spell(self, pieces: list[str]) -> str:
        return str(self._model.decode_pieces(pieces)) if pieces else ""


class _OwnIds(Tokenizer):
    """A tokenizer whose ids are not all SentencePiece's, and so are looked up by piece."""

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return [
            [*(self.ids.get(piece, self.unk_id) for piece in self.split(sentence)), self.eos_id]
            for sentence in sentences
        ]


class _Renumbered(_OwnIds):
    """Marian cuts text with SentencePiece, but numbers the pieces in a file of its own."""

    def __init__(self, serialized: bytes, ids: Mapping[str, int]) -> None:
        super().__init__(serialized)
        require(
            set(ids.values()) == set(range(len(ids))) and {"<unk>", "</s>", "<pad>"} <= ids.keys(),
            "A vocab.json must number its pieces from 0 without gaps, and hold <unk>, </s> and "
            "<pad>. Restore the model's own.",
        )
        self.pieces = sorted(ids, key=ids.__getitem__)
        self.unk_id, self.eos_id, self.pad_id = ids["<unk>"], ids["</s>"], ids["<pad>"]
        self.size = self.piece_count = len(ids)
        self.tags = [piece for piece in self.pieces if _LANGUAGE_TAG.fullmatch(piece)]

    def save(self, path: epath.Path) -> None:
        super().save(path)
        write_json(path.with_suffix(_IDS_ENDING), {"ids": self.ids})

    @property
    def identity(self) -> bytes:
        return self.serialized + json.dumps(self.pieces).encode()

    def split(self, sentence: str) -> list[str]:
        tag = self.language_tag(sentence)
        return [tag] * bool(tag) + super().split(sentence.removeprefix(tag))

    def _spell(self, pieces: list[str]) -> str:
        # A piece of the other side's model comes back as it is.
        return super()._spell(pieces).replace("\u2581", " ")


class _Extended(_OwnIds):
    """Hugging Face finds a T5's added tokens in the text first, and cuts what lies between."""

    def __init__(self, serialized: bytes, added: Mapping[str, int]) -> None:
        super().__init__(serialized)
        self._added = dict(added)
        by_id = dict(enumerate(self.pieces)) | {token: text for text, token in added.items()}
        self.size = max(by_id) + 1
        self._unused = [token for token in range(self.size) if token not in by_id]
        self.pieces = [by_id.get(token, f"<unused_{token}>") for token in range(self.size)]
        longest_first = sorted(added, key=len, reverse=True)
        self._finder = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def save(self, path: epath.Path) -> None:
        super().save(path)
        write_json(path.with_suffix(_ADDED_ENDING), {"ids": self._added})

    def split(self, sentence: str) -> list[str]:
        cut = super().split
        parts = self._finder.split(sentence)
        return [piece for part in parts for piece in ([part] if part in self._added else cut(part))]

    @property
    def identity(self) -> bytes:
        return self.serialized + json.dumps(self._added, sort_keys=True).encode()

    @property
    def banned_ids(self) -> list[int]:
        return super().banned_ids + self._unused

    def _spell(self, pieces: list[str]) -> str:
        # The ids do not tell whether a space stood before an added token. Mostly one did.
        return super()._spell([f" {piece}" if piece in self._added else piece for piece in pieces])


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The tokenizers of both sides. A joint vocabulary has the same one twice."""

    source: Tokenizer
    target: Tokenizer

    @property
    def joint(self) -> bool:
        return self.source.identity == self.target.identity

    @property
    def fingerprint(self) -> str:
        """Stored with weights, so that they are never used with another vocabulary."""
        return hashlib.sha256(self.source.identity + self.target.identity).hexdigest()

    @classmethod
    def load(cls, folder: epath.Path) -> "Vocabulary":
        target = Tokenizer.load(folder / VOCAB_FILE)
        source_file = folder / SOURCE_VOCAB_FILE
        return cls(Tokenizer.load(source_file) if source_file.exists() else target, target)

    def save(self, folder: epath.Path) -> None:
        self.target.save(folder / VOCAB_FILE)
        if self.joint:
            for ending in (".model", _IDS_ENDING, _ADDED_ENDING):
                (folder / SOURCE_VOCAB_FILE).with_suffix(ending).unlink(missing_ok=True)
        else:
            self.source.save(folder / SOURCE_VOCAB_FILE)
