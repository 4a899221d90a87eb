"""The SentencePiece tokenizer, which is also the base of all others."""

import functools
import io
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import sentencepiece
from etils import epath
from jaxtyping import Bool

from t2t_jax.data.language_codes import known
from t2t_jax.data.tokenizers import sidecars
from t2t_jax.errors import UserError, require
from t2t_jax.files import write_json, write_whole

LANGUAGE_TAG = re.compile(r">>[^<\s]+<<")
T5_TAG = re.compile(r"<2[^>\s]+>")
_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def tag_of(language: str) -> str:
    return f">>{language}<<"


def language_of(tag: str) -> str:
    """Returns the code in a tag.

    >>> language_of(">>de<<"), language_of("<2fr_CA>")
    ('de', 'fr_CA')
    """
    return tag.removeprefix("<2").strip("><")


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
    languages: Mapping[str, str] = {}  # a pretrained model's token for each language's code
    has_pipeline = False  # whether `serialized` is a tokenizer.json, and not SentencePiece's model
    added: Mapping[str, int] = {}  # tokens that are found before the text is segmented
    first_ids: Sequence[int] = ()  # what every sentence begins with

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
        """Reads a SentencePiece model, with all that the files beside it add."""
        from t2t_jax.data.tokenizers.loading import load_tokenizer

        return load_tokenizer(path)

    def save(self, path: epath.Path) -> None:
        files = self._files()
        if self.languages:
            files[sidecars.LANGUAGES] = {"tokens": self.languages, "as_tags": self.needs_tag}
        for ending in sidecars.ALL:
            file = path if ending == ".model" else path.with_suffix(ending)
            if (content := files.get(ending)) is None:
                file.unlink(missing_ok=True)
            else:
                (write_whole if isinstance(content, bytes) else write_json)(file, content)

    def _files(self) -> dict[str, Any]:
        return {".model": self.serialized}

    def extended(self, added: Mapping[str, int]) -> "Tokenizer":
        """Returns a tokenizer with the same pieces, followed by a T5's added tokens."""
        from t2t_jax.data.tokenizers.lookup import ExtendedTokenizer

        return ExtendedTokenizer(self.serialized, added) if added else self

    def renumbered(self, ids: Mapping[str, int]) -> "Tokenizer":
        """Returns a tokenizer with the same pieces, but the ids of a vocab.json."""
        from t2t_jax.data.tokenizers.lookup import RenumberedTokenizer

        return self if ids == self.ids else RenumberedTokenizer(self.serialized, ids)

    def with_languages(self, tokens: Mapping[str, str], as_tags: bool = False) -> "Tokenizer":
        """Returns a tokenizer in which these pieces stand for languages, by their codes.

        As tags, they name the target language in a source's text, as in MADLAD-400. Otherwise each
        sentence begins with its own language's token, as in NLLB.
        """
        changed = copy(self)
        if tokens:
            changed.languages, changed.needs_tag = dict(tokens), as_tags
            changed.tags = list(tokens.values()) if as_tags else ()
            for outdated in ("blank_ids", "_silent_ids"):
                vars(changed).pop(outdated, None)
        return changed

    @property
    def marks_language(self) -> bool:
        """Returns whether each sentence must begin with its language's token."""
        return bool(self.languages) and not self.needs_tag

    def in_language(self, code: str) -> "Tokenizer":
        """Returns the tokenizer for text in one language, which matters for NLLB and its like."""
        if not self.marks_language:
            return self
        token = self.languages[known("", code, list(self.languages))]
        return self.starting_with(self.ids[token])

    def starting_with(self, token: int) -> "Tokenizer":
        changed = copy(self)
        changed.first_ids = [token]
        return changed

    def reserving(self, symbols: Sequence[str]) -> "Tokenizer":
        """Returns a tokenizer in which each symbol is a piece, and those like >>de<< are tags."""
        from t2t_jax.data.tokenizers.tagged import TaggedTokenizer

        serialized = self._serialized_with([x for x in symbols if x not in self.ids], ())
        tags = sorted({*self.tags, *filter(LANGUAGE_TAG.fullmatch, symbols)})
        return TaggedTokenizer(serialized, tags) if tags else Tokenizer(serialized)

    def grown(self, symbols: Sequence[str], characters: Sequence[str]) -> "Tokenizer":
        """Returns a tokenizer with new pieces, in which all earlier ones keep their ids."""
        grown = Tokenizer(self._serialized_with(symbols, characters, self.pieces))
        return grown if self.languages else grown.reserving([*self.tags, *symbols])

    def keeping(self, characters: Sequence[str]) -> "Tokenizer":
        """Returns a tokenizer that no longer normalises these away, and has a piece for each."""
        return self.grown(characters, ())  # SentencePiece leaves its symbols as they are

    def rewrites(self, characters: Sequence[str]) -> list[str]:
        """Returns those of some characters that normalisation turns into others."""
        encoded = zip(characters, self.encode([f"1{x}1" for x in characters]), strict=True)
        return [x for x, ids in encoded if self.unk_id not in ids and x not in self.decode(ids)]

    def _serialized_with(
        self, symbols: Sequence[str], characters: Sequence[str], numbered: Sequence[str] = ()
    ) -> bytes:
        """Appends to the SentencePiece model, after any pieces of `numbered` that it lacks."""
        if not (symbols or characters):
            return self.serialized
        model = self._proto()
        kinds, lowest = model.SentencePiece, min(piece.score for piece in model.pieces)
        for placeholder in numbered[len(model.pieces) :]:
            model.pieces.add(piece=placeholder, type=kinds.CONTROL)
        for symbol in symbols:
            model.pieces.add(piece=symbol, type=kinds.USER_DEFINED)
        for character in characters:
            model.pieces.add(piece=character, score=lowest)
        return bytes(model.SerializeToString())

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
        encoded = self._encode(sentences)
        return [[*self.first_ids, *ids] for ids in encoded] if self.first_ids else encoded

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
        return [*(self.pieces[token] for token in self.first_ids), *self._split(sentence)]

    def _split(self, sentence: str) -> list[str]:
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
        replacements, silent = iter(unknowns), self._silent_ids
        pieces = [
            next(replacements, "") if token == self.unk_id else self.pieces[token]
            for token in ids
            if token < self.size and token not in silent
        ]
        return _LINE_BREAKS.sub(" ", self._detokenize(list(filter(None, pieces)))).strip()

    @functools.cached_property
    def _silent_ids(self) -> Container[int]:
        return self.eos_id, self.pad_id

    def language_tag(self, sentence: str) -> str:
        """Returns the sentence's leading language tag if this vocabulary has tags, or else ""."""
        if not (
            self.tags and (tag := (T5_TAG if self.languages else LANGUAGE_TAG).match(sentence))
        ):
            return ""
        if tag[0] not in self.ids:
            raise UserError(f"This model has no tag {tag[0]}. It has {' '.join(self.tags):.400}")
        return tag[0]

    def tag_for(self, language: str) -> str:
        """Returns the tag that asks for a target language, or "" if this vocabulary has none."""
        if self.languages and self.needs_tag:
            return self.languages[known("target", language, list(self.languages))]
        return tag_of(language) if tag_of(language) in self.tags else ""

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
