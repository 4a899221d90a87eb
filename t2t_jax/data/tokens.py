"""Tokenised pairs in a few flat arrays, which take a tenth of the memory of lists."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt

Lengths = Int[np.ndarray, "pairs 2"]  # of the source and the target, in tokens
Ids = Sequence[Sequence[int]]


class TokenPairs(NamedTuple):
    """Sentence pairs, each side of which is a span of one long array of tokens."""

    tokens: UInt[np.ndarray, " tokens"]
    starts: Int[np.ndarray, "pairs 2"]
    lengths: Lengths

    @classmethod
    def of(cls, sources: Ids, targets: Ids, dtype: np.dtype) -> "TokenPairs":
        sentences = list(itertools.chain.from_iterable(zip(sources, targets, strict=True)))
        lengths = np.fromiter(map(len, sentences), np.int32).reshape(-1, 2)
        tokens = np.fromiter(itertools.chain.from_iterable(sentences), dtype, lengths.sum())
        return cls.in_order(tokens, lengths)

    @classmethod
    def in_order(cls, tokens: UInt[np.ndarray, " tokens"], lengths: Lengths) -> "TokenPairs":
        """Takes the tokens of one pair after another, each with its source first."""
        return cls(tokens, np.cumsum(lengths).reshape(-1, 2) - lengths, lengths)

    def take(self, pairs: np.ndarray | slice) -> "TokenPairs":
        """Returns some of the pairs, without copying their tokens."""
        return TokenPairs(self.tokens, self.starts[pairs], self.lengths[pairs])

    def side(self, side: int | slice) -> UInt[np.ndarray, " tokens"]:
        """Returns the tokens of all sources (0), all targets (1), or both in turn."""
        starts, lengths = self.starts[:, side].ravel(), self.lengths[:, side].ravel()
        shifts = starts - (np.cumsum(lengths) - lengths)
        return self.tokens[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
