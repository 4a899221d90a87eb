"""Minimum-Bayes-risk selection: the candidate that agrees best with all of them."""

from collections import Counter
from collections.abc import Callable, Sequence


def rank_by_expected_utility(
    samples: Sequence[str], utility: Callable[[str, str], float]
) -> list[tuple[str, float]]:
    """The distinct samples, best first, each with its mean utility(candidate, sample).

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
