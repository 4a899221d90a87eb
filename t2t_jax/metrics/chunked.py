"""Computes a sacreBLEU metric's corpus score in little memory."""

from collections.abc import Sequence
from typing import Any

_SENTENCES = 500


def corpus_score(
    metric: Any, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> float:
    """Returns the result of `metric.corpus_score`, without holding all n-grams at once."""
    statistics = []
    for start in range(0, len(hypotheses), _SENTENCES):
        part = slice(start, start + _SENTENCES)
        each = metric._extract_corpus_statistics(hypotheses[part], [x[part] for x in references])
        statistics.append([sum(counts) for counts in zip(*each, strict=True)])
    return metric._aggregate_and_compute(statistics).score
