"""Splits a line into sentences, since a model trained on single ones drops some of several."""

import functools
import importlib.util
import itertools
import re

from t2t_jax.languages import base_language

# Most lines have nothing like the end of a sentence inside, and need no splitter.
_POSSIBLE_END = re.compile(r"[^\w\s,'-].*\w", re.DOTALL)
_QUOTES = re.compile('["\u201c\u201d\u201e\u00ab\u00bb]')
_NEEDS_NO_SPACE = re.compile("[\u3002\uff01\uff1f\u300d\u300f]|[\u3040-\u9fff][!?]")


def split_sentences(line: str, language: str) -> list[str]:
    """Returns the line's sentences, which hold all of its text.

    >>> split_sentences('Prof. Li said "We won. It is done." Then he left.', "en")
    ['Prof. Li said "We won.', 'It is done."', 'Then he left.']
    """
    if not _POSSIBLE_END.search(line):
        return [line]
    import sentencex

    # The splitter keeps a quotation whole, however many sentences it has, unless it cannot see it.
    unquoted = _QUOTES.sub(" ", line)
    ends = itertools.accumulate(map(len, sentencex.segment(base_language(language), unquoted)))
    cuts = [0]
    for end in ends:
        if cut := _cut_near(line, cuts[-1], end):
            cuts.append(cut)
    return [line[a:b].strip() for a, b in itertools.pairwise([*cuts, len(line)])]


@functools.cache
def has_splitter() -> bool:
    return importlib.util.find_spec("sentencex") is not None


def _cut_near(line: str, start: int, end: int) -> int | None:
    """Finds the place between the closing and the opening quotes before `end`, if it is one."""
    first = end
    while first > start and (line[first - 1].isspace() or _QUOTES.match(line[first - 1])):
        first -= 1
    between, following = line[first:end], line[end : end + 1]
    # A list's "1." is no sentence, and "Why?" goes on with "he asked".
    if not (following and any(map(str.isalpha, line[start:first]))) or (
        between.strip() and following.islower()
    ):
        return None
    if space := re.search(r"\s", between):
        return first + space.start()
    if _NEEDS_NO_SPACE.search(line[max(first - 2, 0) : first]):
        return first + len(between.rstrip("\u201c"))
    return None
