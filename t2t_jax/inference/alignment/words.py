"""A translation as words that know their sources, and where in it a part of the source has gone."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Float

from t2t_jax.inference.alignment.links import STRONG, Aligner, Side, Span, Strengths
from t2t_jax.inference.batching import Ids
from t2t_jax.inference.text.line_splitting import Source
from t2t_jax.languages import WORD

# A stand-in is a word even where a model has pulled it apart, or has given it an ending.
_PIECE = regex.compile(rf"\b[Xx][ -]?\d+|\.\.\.|{WORD.pattern}|(?!\s)\X")
_KEPT = 3  # links of each word


def pieces_of(text: str, start: int = 0) -> list[Span]:
    """Finds the words and the punctuation marks, between which tags can stand."""
    return [x.span() for x in _PIECE.finditer(text, start)]


class Linked(NamedTuple):
    """A word or a punctuation mark of a translation."""

    space: str  # before it
    text: str
    sources: tuple[int, ...]  # where its likeliest source words begin
    strengths: tuple[float, ...]
    log_prob: float = 0.0
    is_restored: bool = False  # whether it is the source's text, and not the model's

    @classmethod
    def certain(cls, space: str, text: str, source: int) -> "Linked":
        return cls(space, text, (source,) * _KEPT, (1.0, *[0.0] * (_KEPT - 1)))


@dataclasses.dataclass
class Draft:
    """One translation of one source."""

    source: Source
    ids: Ids
    text: str
    score: float
    fixed: int = 0  # how many of its characters were forced
    lacks_a_term: bool = False
    words: list[Linked] | None = None  # whose sources are positions in `source.body`


def link(aligner: Aligner, drafts: Sequence[Draft], with_log_probs: bool = False) -> None:
    """Gives the drafts their words."""
    drafts = [x for x in drafts if x.words is None or with_log_probs]
    heads = [len(x.source.text) - len(x.source.body) for x in drafts]
    pairs = [
        (
            Side(x.source.text, x.source.ids, pieces_of(x.source.text, head)),
            Side(x.text, x.ids, pieces_of(x.text)),
        )
        for x, head in zip(drafts, heads, strict=True)
    ]
    log_probs = (
        aligner.log_probs(pairs) if with_log_probs else [np.zeros(len(y.words)) for _, y in pairs]
    )
    for draft, head, (source, target), *found in zip(
        drafts, heads, pairs, aligner(pairs), log_probs, strict=True
    ):
        draft.words = _linked(target, [x - head for x, _ in source.words], *found)


def _linked(
    target: Side, sources: Sequence[int], strengths: Strengths, log_probs: np.ndarray
) -> list[Linked]:
    """Returns the words of a text, given where each of the source's words begins."""
    padded, places = np.pad(strengths, [(0, 0), (0, _KEPT)]), np.array([*sources, *[0] * _KEPT])
    best = (-padded).argsort(1, kind="stable")[:, :_KEPT]
    found = places[best].tolist(), np.take_along_axis(padded, best, 1).tolist(), log_probs.tolist()
    text, ends = target.text, [0, *(end for _, end in target.words)]
    return [
        Linked(text[last:start], text[start:end], tuple(x), tuple(y), log_prob)
        for last, (start, end), x, y, log_prob in zip(ends, target.words, *found, strict=False)
    ]


class Places:
    """Finds the translation of a part of the source, as a range of words or a cut between two."""

    def __init__(self, words: Sequence[Linked]) -> None:
        self._sources = np.reshape([x.sources for x in words], (-1, _KEPT))
        self._strengths = np.reshape([x.strengths for x in words], (-1, _KEPT))

    def inside(self, start: int, end: int) -> Float[np.ndarray, " words"]:
        """Returns the strength of each word's links into a part of the source."""
        return (self._strengths * ((self._sources >= start) & (self._sources < end))).sum(1)

    def pull(self, start: int, end: int) -> Float[np.ndarray, " words"]:
        """Returns that strength, minus the strength of each word's other links."""
        return 2 * self.inside(start, end) - self._strengths.sum(1)

    def range(
        self, start: int, end: int, free: Bool[np.ndarray, " words"]
    ) -> tuple[int, int, bool]:
        """Returns the run of free words with the most pull, and whether that is a strong one."""
        if not free.any():
            return 0, 0, False
        pull = self.pull(start, end)
        sums = np.concatenate([[0], np.where(free, pull, -abs(pull).sum() - 1).cumsum()])
        last = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax()) + 1
        first = int(sums[:last].argmin())
        return first, last, bool(sums[last] - sums[first] > STRONG)

    def cut(self, position: int, allowed: Bool[np.ndarray, " cuts"] | None = None) -> int:
        """Returns the cut that best has before it what comes before a position in the source."""
        sums = np.concatenate([[0], self.pull(0, position).cumsum()])
        return int(np.where(True if allowed is None else allowed, sums, -np.inf).argmax())
