"""Selects which pairs are trained on, and how often."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Int, UInt64

from t2t_jax.data.config import DataConfig
from t2t_jax.data.formats import Pair
from t2t_jax.data.packing import Lengths
from t2t_jax.errors import require

Flags = Bool[np.ndarray, " pairs"]

MOST_PAIRS = 200_000_000
# Added to both lengths, since "Yes." may rightly become five tokens.
_RATIO_SLACK = 5


def digests(pairs: Iterable[Pair]) -> UInt64[np.ndarray, "pairs 2"]:
    """Returns an 8-byte hash of each sentence, to compare sentences without keeping them."""
    joined = b"".join(
        hashlib.blake2b(text.encode(), digest_size=8).digest() for pair in pairs for text in pair
    )
    return np.frombuffer(joined, "<u8").reshape(-1, 2)


def lopsided(lengths: Lengths, config: DataConfig) -> Flags:
    """Flags the pairs whose length ratio is too large for a plausible translation."""
    ratio = (lengths.max(1) + _RATIO_SLACK) / (lengths.min(1) + _RATIO_SLACK)
    return ratio > (config.max_length_ratio or np.inf)


def repeated(pairs: UInt64[np.ndarray, "pairs 2"]) -> Flags:
    """Flags each pair that duplicates an earlier one, given the pairs' digests."""
    flags = np.ones(len(pairs), bool)
    flags[np.unique(pairs[:, 0] * 3 + pairs[:, 1], return_index=True)[1]] = False
    return flags


def mix(
    corpora: Sequence[Int[np.ndarray, " pairs"]],
    weights: Sequence[float],
    generator: np.random.Generator,
) -> Int[np.ndarray, " mixed"]:
    """Returns pair indices, oversampled so that the corpora's sizes match their weights."""
    scale = max(len(pairs) / weight for pairs, weight in zip(corpora, weights, strict=True))
    require(
        scale * sum(weights) <= MOST_PAIRS,
        f"These weights need {scale * sum(weights):,.0f} pairs for each to appear once, and the "
        f"limit is {MOST_PAIRS:,}. Give the large corpora more weight in data.train.",
    )
    repeats = [
        np.resize(generator.permutation(pairs), round(scale * weight))
        for pairs, weight in zip(corpora, weights, strict=True)
    ]
    return np.concatenate(repeats)
