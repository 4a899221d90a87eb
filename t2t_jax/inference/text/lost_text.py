"""Warns of text that translation may have lost, and gives the line numbers."""

import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from t2t_jax.data.directions import Direction
from t2t_jax.data.tokenizers.tokenizer import Tokenizer
from t2t_jax.data.tokenizers.vocabulary import Vocabulary
from t2t_jax.inference.text.line_splitting import has_splitter, split_sentences

log = logging.getLogger(__name__)

_SHOWN = 20
_SHORT_RATIO = 0.75  # translation tokens per source token; merely merged sentences keep more


def warn_of_long_lines(numbers: Sequence[int], limit: int) -> None:
    if numbers:
        log.warning(
            "Translating %d long line(s) in pieces, since the model takes %d tokens: %s.",
            len(numbers), limit, _lines(numbers),
        )  # fmt: skip


def warn_of_cut_off(numbers: Sequence[int]) -> None:
    if numbers:
        log.warning(
            "The translation is cut off at the length limit in %s. Mostly the model is repeating "
            "itself; if not, raise decode.extra_length.", _lines(numbers),
        )  # fmt: skip


def warn_of_characters(missing: Mapping[int, Sequence[str]]) -> None:
    """Warns of unknown characters that translations lack, given those texts by line number."""
    if numbers := [number for number, texts in missing.items() if texts]:
        characters = dict.fromkeys("".join(text for n in numbers for text in missing[n]))
        characters.pop("\u2581", None)  # SentencePiece's sign for a space
        log.warning(
            "The model's vocabulary cannot spell %s, which the translation of %s lacks.",
            _listed([repr(character) for character in characters]), _lines(numbers),
        )  # fmt: skip


def warn_of_numbers(tokenizer: Tokenizer, lines: Mapping[int, str]) -> None:
    """Warns of exponents and fractions that a vocabulary reads as plain digits."""
    signs = sorted(x for x in set().union(*lines.values()) if unicodedata.category(x) == "No")
    read = {x: tokenizer.decode(tokenizer.encode([x])[0]) for x in signs}
    if changed := {sign: text for sign, text in read.items() if text not in (sign, "")}:
        log.warning(
            "The model reads %s, which may change a number in %s.",
            _listed([f"{sign!r} as {text!r}" for sign, text in changed.items()]),
            _lines([number for number, line in lines.items() if changed.keys() & set(line)]),
        )


def _seems_cut_short(
    vocabulary: Vocabulary, direction: Direction, line: str, translation: str
) -> bool:
    """Returns whether a translation has fewer sentences and far fewer tokens than its source."""
    if not has_splitter() or (count := len(split_sentences(line, direction.source_lang))) == 1:
        return False
    given, found = vocabulary.source.split(line), vocabulary.target.split(translation)
    fewer = len(split_sentences(translation, direction.target_lang)) < count
    return fewer and len(found) < _SHORT_RATIO * len(given)


def warn_of_sentences(
    vocabulary: Vocabulary, direction: Direction, lines: Iterable[tuple[int, str, str]]
) -> None:
    """Warns of dropped sentences, given (number, source, translation) for each unsplit line."""
    if numbers := [
        number for number, *texts in lines if _seems_cut_short(vocabulary, direction, *texts)
    ]:
        log.warning(
            "Sentences seem to be lost in %s. --split-sentences (split_sentences=True) translates "
            "them one by one, and --no-split-sentences ends this warning.", _lines(numbers),
        )  # fmt: skip


def _lines(numbers: Sequence[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {_listed(list(map(str, numbers)))}"


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + f" and {len(items) - _SHOWN} more" * (len(items) > _SHOWN)
