"""SentencePiece vocabularies: text to token ids and back."""

import dataclasses
import functools
import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sentencepiece
from etils import epath
from jaxtyping import Bool

from t2t_jax.errors import UserError, require
from t2t_jax.files import read_json, write_json, write_whole

VOCAB_FILE = "vocab.model"
SOURCE_VOCAB_FILE = "source_vocab.model"
_IDS_SUFFIX = ".ids.json"  # beside a SentencePiece model whose pieces are renumbered
_ADDED_SUFFIX = ".added.json"  # beside a SentencePiece model that has added tokens
_TAGS_SUFFIX = ".tags.json"  # beside a SentencePiece model that has language tags
_SUFFIXES = (_IDS_SUFFIX, _ADDED_SUFFIX, _TAGS_SUFFIX)

LANGUAGE_TAG = re.compile(r">>[^<\s]+<<")
_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class Tokenizer:
    """A SentencePiece model that converts between text and token ids.

    The special ids are read from the model, so they differ between vocabularies.

    Args:
        serialized: The content of a SentencePiece `.model` file.

    Attributes:
        size: The number of token ids, including padding.
        pad_id: The id of padding.
        eos_id: The id of the end token.
        unk_id: The id of the unknown token.
    """

    tags: Sequence[str] = ()  # such as >>de<<, which choose a model's target language
    needs_tag = False  # whether every source has had one, even if there is only one target language

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._model = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self.piece_count: int = self._model.get_piece_size()
        self.unk_id: int = self._model.unk_id()
        self.eos_id: int = self._model.eos_id()
        # By default SentencePiece has no padding token. Padding then gets the id after the last.
        self.pad_id: int = self._model.pad_id() if self._model.pad_id() >= 0 else self.piece_count
        self.size = max(self.piece_count, self.pad_id + 1)

    @classmethod
    def load(cls, path: epath.Path) -> "Tokenizer":
        """Reads a SentencePiece model, with any added tokens, tags or renumbering beside it."""
        require(path.exists(), f"The vocabulary {path} does not exist. Check the path.")
        damaged = f"{path} is not a SentencePiece model. Name, or restore, the .model file."
        require(serialized := path.read_bytes(), damaged)
        try:
            tokenizer = cls(serialized)
        except (RuntimeError, ValueError) as error:
            raise UserError(damaged) from error
        require(tokenizer.eos_id >= 0, f"{path} has no end token. Train it with an eos_id.")
        if (added := path.with_suffix(_ADDED_SUFFIX)).exists():
            return tokenizer.extended(read_json(added)["ids"])
        if (tags := path.with_suffix(_TAGS_SUFFIX)).exists():
            return _TaggedTokenizer(serialized, read_json(tags)["tags"])
        ids = path.with_suffix(_IDS_SUFFIX)
        return tokenizer.renumbered(read_json(ids)["ids"]) if ids.exists() else tokenizer

    def save(self, path: epath.Path) -> None:
        write_whole(path, self.serialized)
        for suffix in _SUFFIXES:
            path.with_suffix(suffix).unlink(missing_ok=True)

    def extended(self, added: Mapping[str, int]) -> "Tokenizer":
        """Returns a tokenizer with the same pieces, followed by a T5's added tokens."""
        return _ExtendedTokenizer(self.serialized, added) if added else self

    def renumbered(self, ids: Mapping[str, int]) -> "Tokenizer":
        """Returns a tokenizer with the same pieces, but the ids of a Marian vocabulary."""
        return self if ids == self.ids else _RenumberedTokenizer(self.serialized, ids)

    def reserving(self, symbols: Sequence[str]) -> "Tokenizer":
        """Returns a tokenizer in which each symbol is a piece, and those like >>de<< are tags."""
        serialized = self.serialized
        if missing := [symbol for symbol in symbols if symbol not in self.ids]:
            model = self._proto()
            for symbol in missing:
                model.pieces.add(piece=symbol, type=model.SentencePiece.USER_DEFINED)
            serialized = model.SerializeToString()
        tags = sorted({*self.tags, *filter(LANGUAGE_TAG.fullmatch, symbols)})
        return _TaggedTokenizer(serialized, tags) if tags else Tokenizer(serialized)

    @classmethod
    def train(
        cls, sentences: Iterable[str], size: int, kind: str = "bpe", symbols: Sequence[str] = ()
    ) -> "Tokenizer":
        """Learns a lossless vocabulary of at most `size` pieces: decoding restores any text."""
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
                user_defined_symbols=list(symbols),
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
                raise UserError(
                    f"data.vocab_size is {size}, but this corpus needs {needed[1]} pieces for its "
                    "characters and the 256 bytes alone. Raise it well above that."
                ) from error
            raise UserError(f"SentencePiece could not learn a vocabulary: {error}") from error
        return cls(serialized.getvalue()).reserving(symbols)

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Converts sentences to token ids.

        Args:
            sentences: A list of sentences, even if there is only one.

        Returns:
            One list of ids per sentence, unpadded and ending in `eos_id`.
        """
        require(not isinstance(sentences, str), "Pass a list of sentences, not a string.")
        return self._encode(sentences)

    def _encode(self, sentences: Sequence[str], **sampling: Any) -> list[list[int]]:
        if len(sentences) == 1 and not sampling:  # for a list, SentencePiece starts threads
            return [self._model.encode(sentences[0], add_eos=True)]
        return list(self._model.encode(list(sentences), add_eos=True, **sampling))

    def sample(self, sentences: Sequence[str], dropout: float, seed: int) -> list[list[int]]:
        """Encodes with BPE-dropout (Provilkov et al. 2020), which skips each merge by chance."""
        sentencepiece.set_random_generator_seed(seed)
        # Several threads would share out the sentences by chance, and ignore the seed.
        return self._encode(sentences, enable_sampling=True, alpha=dropout, num_threads=1)

    @property
    def can_sample(self) -> bool:
        """Returns whether `sample` works, which needs a vocabulary of BPE merges."""
        trainer = self._proto().trainer_spec
        return trainer.model_type == trainer.BPE

    def _proto(self) -> Any:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        return ModelProto.FromString(self.serialized)

    def split(self, sentence: str) -> list[str]:
        """Returns the text of each token, including unknown tokens but not the end token."""
        return list(self._model.encode(sentence, out_type=str))

    def decode(self, ids: Sequence[int], unknowns: Iterable[str] = ()) -> str:
        """Converts the token ids of one sentence to text.

        Args:
            ids: The token ids. End tokens, padding and ids beyond the vocabulary are skipped.
            unknowns: The texts that replace the unknown tokens, in order. Any further unknown
                tokens are left out.

        Returns:
            One line of text. Line breaks, which byte pieces can produce, become spaces.
        """
        replacements = iter(unknowns)
        pieces = [
            next(replacements, "") if token == self.unk_id else self.pieces[token]
            for token in ids
            if token < self.size and token not in (self.eos_id, self.pad_id)
        ]
        return _LINE_BREAKS.sub(" ", self._detokenize(list(filter(None, pieces)))).strip()

    def language_tag(self, sentence: str) -> str:
        """Returns the sentence's leading language tag if this vocabulary has tags, or else ""."""
        if not (self.tags and (tag := LANGUAGE_TAG.match(sentence))):
            return ""
        if tag[0] not in self.ids:
            raise UserError(f"This model has no tag {tag[0]}. It has {' '.join(self.tags):.400}")
        return tag[0]

    def prefixed(self, prefix: str, sentence: str) -> str:
        """Prepends the prefix. A sentence's language tag stays first, and replaces the prefix's."""
        if tag := self.language_tag(sentence):
            return (
                tag + prefix.removeprefix(self.language_tag(prefix)).strip() + sentence[len(tag) :]
            )
        return prefix + sentence

    @functools.cached_property
    def pieces(self) -> list[str]:
        """Returns the text of every piece, indexed by token id."""
        pieces = self._model.id_to_piece(list(range(self.piece_count)))
        return [*pieces, "<pad>"][: self.size]

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {piece: token for token, piece in enumerate(self.pieces)}

    @property
    def identity(self) -> bytes:
        """Returns bytes that are equal only for tokenizers with the same model and ids."""
        return self.serialized

    @functools.cached_property
    def blank_ids(self) -> list[int]:
        """Returns the ids that decode to no visible text, including the end token."""
        return [token for token in range(self.size) if not self.decode([token])]

    @property
    def banned_ids(self) -> list[int]:
        """Returns the ids that never occur in a target, and so must not be generated.

        The unknown token is among them only if the vocabulary has byte fallback.
        """
        return [self.pad_id, self.unk_id] if "<0x00>" in self.ids else [self.pad_id]

    def banned(self, table_size: int) -> Bool[np.ndarray, " table_size"]:
        """Returns a mask of `banned_ids` and of any embedding rows beyond the vocabulary."""
        ids = np.arange(table_size)
        return np.isin(ids, self.banned_ids) | (ids >= self.size)

    def _detokenize(self, pieces: list[str]) -> str:
        return str(self._model.decode_pieces(pieces)) if pieces else ""


class _TaggedTokenizer(Tokenizer):
    """A tokenizer for which a leading language tag is one token, with no space before or after."""

    needs_tag = True

    def __init__(self, serialized: bytes, tags: Sequence[str]) -> None:
        super().__init__(serialized)
        self.tags = list(tags)
        self._leading_tag = re.compile(f"({'|'.join(map(re.escape, tags))}) ?")

    def save(self, path: epath.Path) -> None:
        super().save(path)
        write_json(path.with_suffix(_TAGS_SUFFIX), {"tags": self.tags})

    @property
    def identity(self) -> bytes:
        return self.serialized + json.dumps(self.tags).encode()

    def split(self, sentence: str) -> list[str]:
        tag, text = self._parted(sentence)
        return [tag] * bool(tag) + super().split(text)

    def _encode(self, sentences: Sequence[str], **sampling: Any) -> list[list[int]]:
        parts = list(map(self._parted, sentences))
        encoded = super()._encode([text for _, text in parts], **sampling)
        return [
            [self.ids[x], *ids] if x else ids for (x, _), ids in zip(parts, encoded, strict=True)
        ]

    def prefixed(self, prefix: str, sentence: str) -> str:
        if not (tag := self.language_tag(sentence)):
            return prefix + sentence
        return f"{tag} {self._parted(prefix)[1]}{self._parted(sentence)[1]}"

    def _parted(self, sentence: str) -> tuple[str, str]:
        tag = self._leading_tag.match(sentence)
        return (tag[1], sentence[tag.end() :]) if tag else ("", sentence)


class _LookupTokenizer(Tokenizer):
    """A tokenizer that looks up ids by piece, since they are not all SentencePiece's own."""

    can_sample = False

    def reserving(self, symbols: Sequence[str]) -> "Tokenizer":
        missing = " ".join(symbol for symbol in symbols if symbol not in self.ids)
        require(not missing, f"A pretrained model's vocabulary cannot be given {missing}.")
        return self

    def _encode(self, sentences: Sequence[str], **sampling: Any) -> list[list[int]]:
        return [
            [*(self.ids.get(piece, self.unk_id) for piece in self.split(sentence)), self.eos_id]
            for sentence in sentences
        ]


class _RenumberedTokenizer(_LookupTokenizer):
    """A Marian tokenizer, which segments with SentencePiece but takes its ids from vocab.json."""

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
        self.tags = [piece for piece in self.pieces if LANGUAGE_TAG.fullmatch(piece)]

    def save(self, path: epath.Path) -> None:
        super().save(path)
        write_json(path.with_suffix(_IDS_SUFFIX), {"ids": self.ids})

    @property
    def identity(self) -> bytes:
        return self.serialized + json.dumps(self.pieces).encode()

    def split(self, sentence: str) -> list[str]:
        tag = self.language_tag(sentence)
        return [tag] * bool(tag) + super().split(sentence.removeprefix(tag))

    def _detokenize(self, pieces: list[str]) -> str:
        # SentencePiece leaves the space mark in pieces that only the other side's model has.
        return super()._detokenize(pieces).replace("\u2581", " ")


class _ExtendedTokenizer(_LookupTokenizer):
    """A T5 tokenizer that, like Hugging Face's, finds added tokens and then segments the rest."""

    def __init__(self, serialized: bytes, added: Mapping[str, int]) -> None:
        super().__init__(serialized)
        self._added = dict(added)
        by_id = dict(enumerate(self.pieces)) | {token: text for text, token in added.items()}
        self.size = max(by_id) + 1
        self._unused = [token for token in range(self.size) if token not in by_id]
        self.pieces = [by_id.get(token, f"<unused_{token}>") for token in range(self.size)]
        longest_first = sorted(added, key=len, reverse=True)
        self._added_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def save(self, path: epath.Path) -> None:
        super().save(path)
        write_json(path.with_suffix(_ADDED_SUFFIX), {"ids": self._added})

    def split(self, sentence: str) -> list[str]:
        segment = super().split
        parts = self._added_pattern.split(sentence)
        return [
            piece for part in parts for piece in ([part] if part in self._added else segment(part))
        ]

    @property
    def identity(self) -> bytes:
        return self.serialized + json.dumps(self._added, sort_keys=True).encode()

    @property
    def banned_ids(self) -> list[int]:
        return super().banned_ids + self._unused

    def _detokenize(self, pieces: list[str]) -> str:
        # The ids do not tell whether a space stood before an added token. Mostly one did.
        return super()._detokenize(
            [f" {piece}" if piece in self._added else piece for piece in pieces]
        )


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
        return hashlib.sha256(self.source.identity + self.target.identity).hexdigest()

    @classmethod
    def load(cls, folder: epath.Path) -> "Vocabulary":
        target = Tokenizer.load(folder / VOCAB_FILE)
        source_file = folder / SOURCE_VOCAB_FILE
        return cls(Tokenizer.load(source_file) if source_file.exists() else target, target)

    def save(self, folder: epath.Path) -> None:
        self.target.save(folder / VOCAB_FILE)
        if self.joint:
            for suffix in (".model", *_SUFFIXES):
                (folder / SOURCE_VOCAB_FILE).with_suffix(suffix).unlink(missing_ok=True)
        else:
            self.source.save(folder / SOURCE_VOCAB_FILE)
