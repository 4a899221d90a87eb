"""Opens the corpora that a config lists, each in its direction."""

from collections.abc import Iterator
from typing import NamedTuple

from etils import epath
from tqdm import tqdm

from t2t_jax.data.config import DataConfig
from t2t_jax.data.corpus import Corpus, open_corpus
from t2t_jax.data.entries import Entry
from t2t_jax.data.formats import Pair
from t2t_jax.data.language_check import check_languages, first_pairs
from t2t_jax.data.malformed import Skipped, refuse
from t2t_jax.errors import require
from t2t_jax.files import is_stream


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
        opposite = first.get((entry.corpus, entry.target_lang, entry.source_lang))
        is_two_files = opposite and len(opposite.files) == 2 and "," in entry.corpus
        languages = entry.languages[::-1] if is_two_files else entry.languages
        corpus = open_corpus(
            entry.corpus, languages, config.encoding, config.tfds_dir, on_malformed
        )
        for file in corpus.files if split == "train" else ():
            require(
                not is_stream(epath.Path(file)),
                f"{file} is a pipe, and a training corpus is read several times. Save it as a "
                "file, which may be compressed.",
            )
        if opposite and first_pairs(opposite) == first_pairs(corpus):
            corpus = corpus.swapped()
        first.setdefault((entry.corpus, *entry.languages), corpus)
        check_languages(corpus, entry.languages, several_directions)
        opened.append(Configured(entry, corpus, skipped))
    return opened
