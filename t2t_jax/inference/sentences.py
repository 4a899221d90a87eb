"""Splits a line into sentences, since a model trained on single sentences may drop some."""

import functools
import importlib.util
import itertools
import re

from t2t_jax.languages import base_language, find_language

# Most lines have nothing like the end of a sentence inside, and need no splitter.
_POSSIBLE_END = re.compile(r"[\w\s,'-]*+\W++\w")
# An apostrophe inside a word is not a quotation mark.
_QUOTES = re.compile(
    r"[\"\u201c\u201d\u201e\u00ab\u00bb\u300c-\u300f]|(?<!\w)['\u2018-\u201a]|['\u2018\u2019](?!\w)"
)
# These languages write "19th" as "19.".
_DOTTED_ORDINALS = re.compile("bs|cs|da|de|et|fi|hr|hu|is|lv|n[bno]|pl|s[klr]|tr")
_ORDINAL = re.compile(r"(?<![\w.,:])\d{1,3}\.$")
_NEEDS_NO_SPACE = re.compile("[\u3002\uff01\uff1f\u300d\u300f]|[\u3040-\u9fff][!?]")


def split_sentences(line: str, language: str) -> list[str]:
    """Returns the line's sentences, which hold all of its text.

    >>> split_sentences('Prof. Li said "We won. It is done." Then he left.', "en")
    ['Prof. Li said "We won.', 'It is done."', 'Then he left.']
    """
    if not _POSSIBLE_END.match(line):
        return [line]
    import sentencex

    code = base_language(language)
    if len(code) > 2 and (known := find_language(code)):
        code = str(known.language)
    # The splitter never splits inside a quotation, so the quotation marks are hidden from it.
    unquoted = _QUOTES.sub(" ", line)
    ends = itertools.accumulate(map(len, sentencex.segment(code, unquoted)))
    cuts = [0]
    for end in ends:
        cut = _cut_near(line, cuts[-1], end)
        if cut and not (_DOTTED_ORDINALS.fullmatch(code) and _ORDINAL.search(line, cut - 4, cut)):
            cuts.append(cut)
    return [line[a:b].strip() for a, b in itertools.pairwise([*cuts, len(line)])]


@functools.cache
def has_splitter() -> bool:
    return importlib.util.find_spec("sentencex") is not None


def _cut_near(line: str, start: int, end: int) -> int | None:
    """Returns where to split before `end`, between closing and opening quotes, or else None."""
    first = end
    while first > start and (line[first - 1].isspace() or _QUOTES.match(line[first - 1])):
        first -= 1
    between, following = line[first:end], line[end : end + 1]
    # A list's "1." is not a sentence, and a quoted "Why?" may continue with "he asked".
    if not (following and any(map(str.isalpha, line[start:first]))) or (
        between.strip() and following.islower()
    ):
        return None
    if space := re.search(r"\s", between):
        return first + space.start()
    if _NEEDS_NO_SPACE.search(line[max(first - 2, 0) : first]):
        return first + len(between.rstrip("\u201c\u2018\u300c\u300e"))
    return None
