"""Minimum Bayes risk decoding: the best sample is the one that agrees most with all of them."""

from collections.abc import Sequence

from t2t_jax.decoding import rank_by_expected_utility
from t2t_jax.metrics.metric import Metric
from t2t_jax.metrics.scorer import chrf_utility

_SOURCES = 64  # whose pairs of samples are scored at once

Ranking = list[tuple[str, float]]


def ranked(
    sources: Sequence[str], samples: Sequence[Sequence[str]], metric: Metric | None
) -> list[Ranking]:
    """Returns each source's distinct samples, best first, with their mean score or mean chrF."""
    if metric is None:
        return [rank_by_expected_utility(texts, chrf_utility()) for texts in samples]
    starts = range(0, len(sources), _SOURCES)
    parts = (list(zip(sources[i : i + _SOURCES], samples[i:], strict=False)) for i in starts)
    return [ranking for part in parts for ranking in _by_metric(part, metric)]


def _by_metric(part: list[tuple[str, Sequence[str]]], metric: Metric) -> list[Ranking]:
    rows = dict.fromkeys((source, a, b) for source, texts in part for a in texts for b in texts)
    scores = dict(zip(rows, metric(*zip(*rows, strict=True)), strict=True))

    def ranking(source: str, texts: Sequence[str]) -> Ranking:
        found = rank_by_expected_utility(texts, lambda a, b: metric.sign * scores[source, a, b])
        return [(text, metric.sign * score) for text, score in found]

    return [ranking(*each) for each in part]
