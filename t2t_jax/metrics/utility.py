"""Sentence-level chrF, for comparing many translations of one sentence with each other."""

import functools
from collections.abc import Callable

from sacrebleu.metrics import CHRF


def chrf_utility() -> Callable[[str, str], float]:
    """utility(hypothesis, reference), which reads each reference only once."""
    against = functools.cache(lambda reference: CHRF(references=[[reference]]))
    return lambda hypothesis, reference: against(reference).corpus_score([hypothesis], None).score
