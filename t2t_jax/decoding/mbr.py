"""Minimum-Bayes-risk selection: picks the sample that agrees best with all the samples."""

from collections import Counter
from collections.abc import Callable, Sequence


def rank_by_expected_utility(
    samples: Sequence[str], utility: Callable[[str, str], float]
) -> list[tuple[str, float]]:
    """Ranks sampled translations by their mean utility against all the samples.

    Args:
        samples: Translations of one sentence. A repeated sample counts each time as a reference.
        utility: A function that scores a candidate against a reference. Higher is better.

    Returns:
        The distinct samples, best first, each with its mean utility.

    >>> rank_by_expected_utility(["ab", "abc", "bc"], lambda a, b: len(set(a) & set(b)) * 3)
    [('abc', 7.0), ('ab', 5.0), ('bc', 5.0)]
    """
    counts = Counter(samples)
    expected = {
        candidate: sum(n * utility(candidate, sample) for sample, n in counts.items())
        / len(samples)
        for candidate in counts
    }
    return sorted(expected.items(), key=lambda item: -item[1])
