"""Opens the corpora that a config lists, each in its direction."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tqdm import tqdm

from t2t_jax.data.config import DataConfig
from t2t_jax.data.corpus import Corpus, open_corpus
from t2t_jax.data.entries import Entry
from t2t_jax.data.formats import Pair
from t2t_jax.data.identification import labels_of, other_language
from t2t_jax.data.malformed import Skipped, refuse
from t2t_jax.errors import require

_FIRST_PAIRS = 100
_FEWEST_CHARACTERS = 40


class Configured(NamedTuple):
    """An entry with its corpus, and the count of the lines that reading it has skipped."""

    entry: Entry
    corpus: Corpus
    skipped: Skipped

    def read(self, activity: str) -> Iterator[Pair]:
        """Yields the pairs behind a progress bar, and counts the skipped lines anew."""
        self.skipped.reset()
        count = 0
        for pair in tqdm(self.corpus.read(), activity, unit=" pairs", disable=None, leave=False):
            count += 1
            yield pair
        self.skipped.require_few(count)


def open_configured(config: DataConfig, split: str) -> list[Configured]:
    """Opens the corpora of "train", "valid" or "test".

    A table without a header does not say its languages. Listed in both directions, it is taken to
    be written in the first.
    """
    opened: list[Configured] = []
    first: dict[tuple[str, ...], Corpus] = {}
    several_directions = len({entry.languages for entry in config.all_entries()}) > 1
    for entry in config.entries(split):
        skipped = Skipped()
        on_malformed = skipped if config.skip_malformed and split == "train" else refuse
        corpus = open_corpus(
            entry.corpus, entry.languages, config.encoding, config.tfds_dir, on_malformed
        )
        opposite = first.get((entry.corpus, entry.target_lang, entry.source_lang))
        if opposite and _first_pairs(opposite) == _first_pairs(corpus):
            corpus = corpus.swapped()
        first.setdefault((entry.corpus, *entry.languages), corpus)
        if several_directions:
            _require_direction(entry, corpus)
        opened.append(Configured(entry, corpus, skipped))
    return opened


def _first_pairs(corpus: Corpus) -> list[Pair]:
    return list(itertools.islice(corpus.read(), _FIRST_PAIRS))


def _require_direction(entry: Entry, corpus: Corpus) -> None:
    """Refuses a corpus whose sources are plainly in its target language."""
    with contextlib.suppress(ModuleNotFoundError):  # on a host with only what training needs
        source, target = map(labels_of, entry.languages)
        # Several sentences together tell their language far better than a short one does.
        sides = [" ".join(side) for side in zip(*_first_pairs(corpus), strict=True)] or ["", ""]
        swapped = (
            min(map(len, sides)) >= _FEWEST_CHARACTERS
            and other_language(sides[0], source) in target
            and other_language(sides[1], target) in source
        )
        require(
            not swapped,
            f"The sources of {entry} are in {entry.target_lang}. Give a table a header that names "
            "its languages, or name its columns source first, as in pairs.tsv#2,1.",
        )
