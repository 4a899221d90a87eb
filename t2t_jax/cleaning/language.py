"""The rules `language` and `script`.

The identifier knows German well, Swahili vaguely, and takes all Tigrinya for Amharic. How far its
verdict counts is therefore learnt from a sample of the corpus.
"""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

import regex

from t2t_jax.data.formats import Languages, Pair
from t2t_jax.data.identification import SURE, Guess, guess, labels_of
from t2t_jax.errors import require
from t2t_jax.languages import find_language

_MOST_DOUBTS = 0.02  # the share of a side's sentences, if the identifier knows their language well
_NEARLY_SURE, _CERTAIN = 0.6, 0.9
_FEWEST_SENTENCES = 3  # from which a whole side's language is told

_SCRIPTS = {"Hans": "Han", "Hant": "Han", "Jpan": "Han Hira Kana", "Kore": "Hang Han"}
_OWN_AND_OTHER_CODEC = {"Hans": ("gb2312", "big5"), "Hant": ("big5", "gb2312")}
_LEAST_IN_SCRIPT = 0.25  # of the letters, of which the rest may be foreign names


class Side(NamedTuple):
    """What the identifier's guesses mean for one side of a corpus."""

    labels: frozenset[str] = frozenset()  # those that count as the side's language
    known_well: bool = False  # whether a mere doubt is reason enough to reject a sentence
    mistakes: frozenset[str] = frozenset()  # the labels that some right sentences get
    relatives: frozenset[str] = frozenset()  # those that they get as a rule

    def is_foreign(self, text: str) -> bool:
        found = guess(text, self.labels)
        if found.is_own or found.label in self.relatives:
            return False
        return self.known_well or found.score >= (
            _CERTAIN if found.label in self.mistakes else SURE
        )


def learn_sides(sample: Sequence[Pair], languages: Languages, name: str) -> tuple[Side, Side]:
    """Refuses a corpus with a side that is wholly in another language."""
    labels = [labels_of(code) for code in languages]
    guesses = [[guess(pair[i], labels[i]) for pair in sample] for i in (0, 1)]
    for i, side in enumerate(("sources", "targets")):
        other = _prevailing(guesses[i])
        is_swapped = other in labels[1 - i]
        require(
            not (other and (labels[i] or is_swapped)),
            f"The {side} of {name} are in {other}, and not in {languages[i]}. "
            + "Are the sides swapped? " * is_swapped
            + "Check --source-lang and --target-lang or, if they are right, --disable language.",
        )
    return _side(guesses[0], labels[0], labels[1]), _side(guesses[1], labels[1], labels[0])


def _prevailing(guesses: list[Guess]) -> str:
    """Returns the other language of which most sentences surely are, if hardly any is right."""
    telling = [x for x in guesses if not x.is_own or x.own >= _NEARLY_SURE]
    sure = collections.Counter(x.label for x in telling if not x.is_own and x.score >= SURE)
    label, count = max(sure.items(), key=lambda item: item[1], default=("", 0))
    hardly_any = sum(x.is_own for x in telling) < 0.05 * len(telling)
    return label if hardly_any and count >= max(len(telling) / 2, _FEWEST_SENTENCES) else ""


def _side(guesses: list[Guess], labels: frozenset[str], opposite: frozenset[str]) -> Side:
    foreign = [x for x in guesses if not x.is_own]
    if labels and sum(x.score < SURE for x in foreign) <= _MOST_DOUBTS * len(guesses):
        return Side(labels, known_well=True)
    # Of foreign text the identifier is sure. Its mistakes come in every degree of confidence.
    sure = collections.Counter(x.label for x in foreign if x.score >= SURE)
    nearly = collections.Counter(x.label for x in foreign if _NEARLY_SURE <= x.score < SURE)
    mistakes = {label for label, count in nearly.items() if 3 * count >= max(sure[label], 6)}
    usual = collections.Counter(x.label for x in foreign if not labels)
    relatives = {label for label, count in usual.items() if 2 * count > len(guesses)}
    return Side(labels, False, frozenset(mistakes) - opposite, frozenset(relatives) - opposite)


def is_in_other_script(letters: str, code: str) -> bool:
    """Tells whether letters are not in the script that a language's code names, if it names one.

    >>> [is_in_other_script(x, "zh-TW") for x in ("這是書", "这是书", "中文", "book")]
    [False, True, False, True]
    """
    if not (named := _script(code)):
        return False
    script, pattern = named
    if len(pattern.findall(letters)) < _LEAST_IN_SCRIPT * len(letters):
        return True
    if script not in _OWN_AND_OTHER_CODEC:
        return False
    # Each of the two old encodings has two bytes for the characters of its own script alone.
    own, other = (len(letters.encode(codec, "ignore")) for codec in _OWN_AND_OTHER_CODEC[script])
    return other > own


@functools.cache
def _script(code: str) -> tuple[str, regex.Pattern[str]] | None:
    if not (found := find_language(code)):
        return None
    script = found.maximize().script if found.language == "zh" and found.territory else found.script
    classes = "".join(rf"\p{{scx={x}}}" for x in _SCRIPTS.get(str(script), str(script)).split())
    try:
        return (script, regex.compile(f"[{classes}]")) if script else None
    except regex.error:  # a style, such as Fraktur, which Unicode does not count as a script
        return None
