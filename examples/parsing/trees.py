"""Bracketed trees as sequences of symbols (Vinyals et al. 2015), and back.

(S (NP-SBJ (PRP It)) (VP (VBZ works))) becomes S NP XX np VP XX vp s: a phrase opens with its label
and closes with it in lower case, and XX stands for a word. Letters alone make each symbol one
piece of the vocabulary.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

WORD = "XX"

_NAME = r"[^\s()]"
_PART = re.compile(
    rf"\(\s*(?P<tag>{_NAME}+)\s+(?P<word>{_NAME}+)\s*\)|\(\s*(?P<label>{_NAME}*)|\S", re.ASCII
)
_ROOTS = ("", "ROOT", "TOP")
# The conventions of published scores, which are those of evalb's COLLINS.prm.
_PUNCTUATION = (",", ":", ".", "``", "''")
_SAME_LABEL = {"PRT": "ADVP"}


class Tree(NamedTuple):
    words: list[str]
    tags: list[str]
    symbols: list[str]


def read_trees(text: str) -> Iterator[Tree]:
    """Penn Treebank's form, without roots, function labels and empty elements."""
    tree, open_labels, start = Tree([], [], []), [], 0

    def mistake(at: int, what: str) -> ValueError:
        line = 1 + text.count("\n", 0, at)
        return ValueError(f"line {line}: {what}")

    for part in _PART.finditer(text):
        if part["label"] is not None:
            label = re.split("[-=|]", part["label"].upper())[0]
            if label and (label == WORD or not label.isupper()):
                raise mistake(part.start(), f"{part['label']!r} cannot be the label of a phrase")
            start = start if open_labels else part.start()
            open_labels.append("" if label in _ROOTS else label)
            tree.symbols.append(open_labels[-1])
        elif not open_labels or not (part["word"] or part[0] == ")"):
            found = text[part.start() :][:20]
            raise mistake(part.start(), f"found {found!r}, where a bracketed phrase should be")
        elif part[0] == ")":
            tree.symbols.append(open_labels.pop().lower())
            if not open_labels:
                if not tree.words:
                    raise mistake(start, "this tree has no words")
                yield tree._replace(symbols=repair(tree.symbols, len(tree.words)))
                tree = Tree([], [], [])
        elif part["tag"] != "-NONE-":
            tree.words.append(part["word"])
            tree.tags.append(part["tag"])
            tree.symbols.append(WORD)
    if open_labels:
        raise mistake(start, "this tree lacks a closing bracket")


def repair(symbols: Sequence[str], words: int) -> list[str]:
    """Makes any sequence a balanced one with so many words, and leaves a sound one as it is.

    A closing symbol closes all up to its phrase, or nothing if that is not open. Phrases without
    words go, and so do surplus words. Missing words join the phrase that would have closed last.
    """
    repaired: list[str] = []
    open_labels: list[str] = []

    def close() -> None:
        if repaired[-1] == (label := open_labels.pop()):
            repaired.pop()
        else:
            repaired.append(label.lower())

    for symbol in symbols:
        if symbol == WORD:
            repaired += [WORD] * (words > 0)
            words = max(words - 1, 0)
        elif symbol.isupper():
            open_labels.append(symbol)
            repaired.append(symbol)
        elif symbol.upper() in open_labels:
            while open_labels[-1] != symbol.upper():
                close()
            close()
    while open_labels:
        close()
    end = len(repaired) - (repaired[-1:] != [WORD])
    return repaired[:end] + [WORD] * words + repaired[end:]


def bracketed(symbols: Sequence[str], words: Sequence[str]) -> str:
    """
    >>> bracketed("S XX VP XX vp s".split(), ["It", "works"])
    '(ROOT (S (XX It) (VP (XX works))))'
    """
    escaped = (word.replace("(", "-LRB-").replace(")", "-RRB-") for word in words)
    parts = (
        f" ({WORD} {next(escaped)})"
        if symbol == WORD
        else f" ({symbol}"
        if symbol.isupper()
        else ")"
        for symbol in symbols
    )
    return f"(ROOT{''.join(parts)})"


def brackets(symbols: Sequence[str], tags: Sequence[str]) -> Counter[tuple[str, int, int]]:
    """Each phrase's label, start and end. What the gold tags call punctuation does not count."""
    ends = accumulate(tag not in _PUNCTUATION for tag in tags)
    found: Counter[tuple[str, int, int]] = Counter()
    position, starts = 0, []
    for symbol in symbols:
        if symbol == WORD:
            position = next(ends)
        elif symbol.isupper():
            starts.append(position)
        elif (start := starts.pop()) < position:
            found[_SAME_LABEL.get(symbol.upper(), symbol.upper()), start, position] += 1
    return found
