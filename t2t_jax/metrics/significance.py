"""Bootstrap resampling (Koehn 2004), which draws the same sentences as sacreBLEU does."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from t2t_jax.metrics.metric import Metric, Statistics

RESAMPLES, LEVEL = 1000, 0.05
_SEED = 12345

Resampled = Float[np.ndarray, " resamples"]


def resampled(metric: Metric, systems: Sequence[Statistics]) -> list[Resampled]:
    """Returns each system's scores on the same test sets, drawn with replacement."""
    generator, size = np.random.default_rng(_SEED), len(systems[0])
    side_by_side, scores = np.hstack(systems).astype(float), []
    for _ in range(RESAMPLES):
        sums = np.bincount(generator.choice(size, size), minlength=size) @ side_by_side
        scores.append([metric.of_sums(x) for x in sums.reshape(len(systems), -1)])
    return list(np.array(scores).T)


def interval(scores: Resampled) -> list[float]:
    """Returns the 95% interval, centred on the resamples' mean."""
    ordered, tail = np.sort(scores), RESAMPLES // 40
    half = (ordered[-tail - 1] - ordered[tail]) / 2
    return [float(scores.mean() - half), float(scores.mean() + half)]


def p_value(first: Resampled, second: Resampled, difference: float) -> float:
    """Returns how often chance alone would give two systems' scores this difference."""
    if not difference:  # for which sacreBLEU gives its smallest p-value
        return 1.0
    apart = np.abs(first - second)
    return (1 + int((apart - apart.mean() > abs(difference)).sum())) / (1 + RESAMPLES)
