"""Gives each pair of a stream its reason to be rejected, or "" if it is kept."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt64

from t2t_jax.cleaning.rules import Rules, Sentence, letters
from t2t_jax.cleaning.workers import mapped
from t2t_jax.data.digests import Digests, DigestSet, among, digests, pair_digests, sentence_digests
from t2t_jax.data.formats import Pair, in_chunks


class _Judged(NamedTuple):
    reasons: list[str]
    exact: Digests
    near: UInt64[np.ndarray, "pairs 2"]


def verdicts(
    pairs: Iterable[Pair], rules: Rules, held_out: Iterable[str], workers: int
) -> Iterator[tuple[Pair, str]]:
    """Yields the pairs in order. Workers judge each by itself, and this process compares them."""
    forbidden = np.unique(digests(filter(None, map(letters, held_out))))
    exact, near = DigestSet(), DigestSet()
    comparisons = {
        "overlap": lambda x, kept: among(x.near[kept].ravel(), forbidden).reshape(-1, 2).any(1),
        "duplicate": lambda x, kept: exact.add(x.exact[kept]),
        "near-duplicate": lambda x, kept: near.add(pair_digests(x.near[kept])),
    }
    for chunk, judged in mapped(functools.partial(_judge, rules), in_chunks(pairs), workers):
        reasons = np.array(judged.reasons, object)
        for name, rejects in comparisons.items():
            if name not in rules.disabled:
                kept = np.flatnonzero(reasons == "")
                reasons[kept[rejects(judged, kept)]] = name
        yield from zip(chunk, reasons, strict=True)


def _judge(rules: Rules, chunk: list[Pair]) -> _Judged:
    by_name, reasons, keys = rules.by_name().items(), [], []
    for pair in chunk:
        source, target = map(Sentence, pair, rules.languages)
        reasons.append(next((name for name, rule in by_name if rule(source, target)), ""))
        keys.append((source.letters or source.text, target.letters or target.text))
    return _Judged(reasons, pair_digests(sentence_digests(chunk)), sentence_digests(keys))
