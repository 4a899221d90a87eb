"""Cuts a line that is too long for a model into pieces that it can translate."""

import re
from collections.abc import Callable, Iterator

# Not after "U.S.", "Dr." or "e.g.".
_NOT_ABBREVIATED = r"(?<!\b[A-Z\d]\.)(?<!\b[A-Z][a-z]\.)(?<!\bMrs\.)(?<!\.[a-z]\.)"
_SENTENCE_END = re.compile(
    rf"(?<=[.!?\u061f\u0964]){_NOT_ABBREVIATED}\s+|(?<=[\u3002\uff01\uff1f])"
)
_CLAUSE_END = re.compile(r"[,;:]\s|[\uff0c\uff1b\u3001]")
_WORD_END = re.compile(r"\s")


def cut(line: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """The line's sentences, each halved until it fits."""
    for sentence in _SENTENCE_END.split(line):
        yield from _halves(sentence.strip(), fits)


def _halves(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    if len(text) > 1 and not fits(text):
        start, end = len(text) // 3, 2 * len(text) // 3
        gap = _CLAUSE_END.search(text, start, end) or _WORD_END.search(text, start, end)
        middle = gap.end() if gap else len(text) // 2
        yield from _halves(text[:middle].strip(), fits)
        yield from _halves(text[middle:].strip(), fits)
    elif text:
        yield text
