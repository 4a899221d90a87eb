"""Warns of text that translation may have lost, and gives the line numbers."""

import logging
from collections.abc import Sequence

from t2t_jax.data.directions import Direction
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


def warn_of_terms(numbers: Sequence[int]) -> None:
    if numbers:
        log.warning("A term of the glossary could not be put into %s.", _lines(numbers))


def warn_of_unknowns(numbers: Sequence[int]) -> None:
    if numbers:
        log.warning(
            "The vocabulary cannot spell a character of %s. --protect (protect=True) copies such "
            "text into the output, and --no-protect ends this warning.", _lines(numbers),
        )  # fmt: skip


def seems_cut_short(
    vocabulary: Vocabulary, direction: Direction, line: str, translation: str
) -> bool:
    """Returns whether a translation has fewer sentences and far fewer tokens than its source."""
    if not has_splitter() or (count := len(split_sentences(line, direction.source_lang))) == 1:
        return False
    given, found = vocabulary.source.split(line), vocabulary.target.split(translation)
    fewer = len(split_sentences(translation, direction.target_lang)) < count
    return fewer and len(found) < _SHORT_RATIO * len(given)


def warn_of_sentences(numbers: Sequence[int]) -> None:
    if numbers:
        log.warning(
            "Sentences seem to be lost in %s. --split-sentences (split_sentences=True) translates "
            "them one by one, and --no-split-sentences ends this warning.", _lines(numbers),
        )  # fmt: skip


def _lines(numbers: Sequence[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {_listed(list(map(str, numbers)))}"


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + f" and {len(items) - _SHOWN} more" * (len(items) > _SHOWN)
