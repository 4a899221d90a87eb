"""Notices a corpus that is plainly not in the languages that it is said to be in."""

import contextlib
import functools
import itertools
import logging

from etils import epath

from t2t_jax.data.corpus import Corpus
from t2t_jax.data.formats import Languages, Pair
from t2t_jax.data.identification import labels_of, other_language
from t2t_jax.errors import require
from t2t_jax.files import is_stream

log = logging.getLogger(__name__)

_FIRST_PAIRS = 100
_FEWEST_CHARACTERS = 40


def first_pairs(corpus: Corpus) -> list[Pair]:
    return list(itertools.islice(corpus.read(), _FIRST_PAIRS))


def check_languages(corpus: Corpus, languages: Languages, multilingual: bool) -> None:
    """Refuses swapped sides. For a `multilingual` model, it also warns of other languages."""
    if not corpus.files or any(is_stream(epath.Path(file)) for file in corpus.files):
        return
    # Several sentences together tell their language far better than a short one does.
    sides = [" ".join(side) for side in zip(*first_pairs(corpus), strict=True)]
    if min(map(len, sides), default=0) < _FEWEST_CHARACTERS:
        return
    with contextlib.suppress(ModuleNotFoundError):  # on a host with only what training needs
        labels = [labels_of(code) for code in languages]
        found = list(map(other_language, sides, labels))
        name = f"{corpus.name} ({'-'.join(languages)})"
        require(
            not (found[0] in labels[1] and found[1] in labels[0]),
            f"The sources of {name} are in {languages[1]}. Check the source and target languages, "
            "give a table a header that names them, or name its columns, as in pairs.tsv#2,1.",
        )
        if multilingual:
            for side, other in zip(("sources", "targets"), found, strict=True):
                if other not in ("", "und"):
                    _warn_once(f"The {side} of {name} seem to be in {other}. Check its languages.")


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
