"""Sentence-level scores from 0 to 100, for comparing many translations of one sentence."""

import functools
from collections.abc import Callable

from t2t_jax.metrics.scorer import ScoreConfig, make_bleu, make_chrf

Utility = Callable[[str, str], float]  # of a hypothesis and a reference

MAX_REFERENCES = 256  # as many as MBR can draw samples


def chrf_utility() -> Utility:
    """Returns a function for sentence-level chrF, which caches recent references' n-grams."""
    metric_for = functools.lru_cache(MAX_REFERENCES)(
        lambda reference: make_chrf(references=[[reference]])
    )
    return lambda hypothesis, reference: (
        metric_for(reference).corpus_score([hypothesis], None).score
    )


def bleu_utility(language: str, config: ScoreConfig) -> Utility:
    """Returns a function for sacreBLEU's sentence BLEU: smoothed, and with effective order."""
    bleu = make_bleu(language, config, effective_order=True)
    return lambda hypothesis, reference: bleu.sentence_score(hypothesis, [reference]).score
