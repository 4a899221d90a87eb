"""The rule `numbers`, which compares the numbers on the two sides of a pair."""

import re
import unicodedata

_NUMBER = re.compile(r"\d+(?:[.,:'\u2019\u066b\u066c]\d+|\s\d{3}(?!\d))*")
_MONTH = re.compile(r"\d+\s?[月월]|[Tt]háng \d+")  # which other languages call by name
_NOT_LATIN = re.compile("[\u0900-\u1dff\u3040-\ud7ff]")  # where lakhs or myriads are counted
_BUDDHIST_ERA = 543


def disagree(source: str, target: str) -> bool:
    """Tells whether each side has a number that the other lacks. One alone may be in words there.

    >>> disagree("45 rooms", "120 Zimmer"), disagree("3 rooms for 1,250.5", "drei für 1 250,50")
    (True, False)
    >>> disagree("at 7 pm", "um 19 Uhr"), disagree("1.5 million", "150万"), disagree("10", "100")
    (False, False, True)
    """
    first, second = _numbers(source), _numbers(target)
    if not (first and second):
        return False
    tenfold = bool(_NOT_LATIN.search(source + target))
    return _has_unmatched(first, second, tenfold) and _has_unmatched(second, first, tenfold)


def digit_groups(text: str) -> list[str]:
    """Returns each run of digits, of whatever script, in ASCII and without leading zeros."""
    runs = re.findall(r"\d+", text)
    return ["".join(str(unicodedata.digit(x)) for x in run).lstrip("0") for run in runs]


def _numbers(text: str) -> list[list[str]]:
    if not _NUMBER.search(text):
        return []
    return [re.findall(r"\d+", number) for number in _NUMBER.findall(_MONTH.sub("", text))]


def _has_unmatched(numbers: list[list[str]], others: list[list[str]], tenfold: bool) -> bool:
    written = set().union(*map(_readings, others))
    meant = set().union(*(_equivalents(x, tenfold) for x in others))
    return any(not (_readings(x) & meant or _equivalents(x, tenfold) & written) for x in numbers)


def _readings(groups: list[str]) -> set[str]:
    """Returns a number's digits as one, and in its groups, which may be a date's or a list's."""
    return set(digit_groups(" ".join(["".join(groups), *groups]))) - {""} or {""}


def _equivalents(groups: list[str], tenfold: bool) -> set[str]:
    """Adds the same before a word like "million", on the other clock, and in Thailand's years."""
    readings = _readings(groups)
    zeros = range(1 if tenfold or len(groups) > 1 else 2, 10)
    small = [int(x) for x in readings if 0 < len(x) <= 4]
    shifted = [x + 12 for x in small if x <= 12] + [x + _BUDDHIST_ERA for x in small if x > 1000]
    return readings | {x + "0" * n for x in readings for n in zeros} | set(map(str, shifted))
