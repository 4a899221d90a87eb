"""The training corpora of a config, with what is found out about them by reading them."""

import functools
import logging
from collections.abc import Iterator

from t2t_jax.data.config import DataConfig
from t2t_jax.data.configured import Configured, open_configured
from t2t_jax.data.formats import Pair
from t2t_jax.data.mixture import sample_mixture
from t2t_jax.errors import require

log = logging.getLogger(__name__)


class TrainingData:
    """The opened corpora. Each is hashed or sampled only when that is needed, and only once."""

    def __init__(self, config: DataConfig) -> None:
        self.config, self.corpora = config, open_configured(config, "train")
        self.fingerprint = functools.cache(lambda index: self.corpora[index].corpus.fingerprint())

    def identity(self, index: int) -> list[str]:
        """Returns what tells a corpus from others under any name: its content and direction."""
        return [self.fingerprint(index), *self.corpora[index].entry.languages]

    @property
    def identities(self) -> list[list[str]]:
        return [self.identity(index) for index in range(len(self.corpora))]

    def has_any(self, identities: list[list[str]]) -> bool:
        return any(identity in identities for identity in self.identities)

    @functools.cached_property
    def samples(self) -> list[list[Pair]]:
        """Returns some pairs of each corpus, in the shares of the mixture."""
        return sample_mixture(map(_whole_pairs, self.corpora), self.config)

    def forget_samples(self) -> None:
        vars(self).pop("samples", None)

    def show_first_pairs(self) -> None:
        for entry, corpus, _ in self.corpora:
            if first := next(corpus.read(), None):
                sides = entry.source_lang, first[0], entry.target_lang, first[1]
                log.info("First pair of %s:\n  %s: %.200s\n  %s: %.200s", corpus.name, *sides)


def _whole_pairs(source: Configured) -> Iterator[Pair]:
    pairs = filter(all, source.read("Reading"))
    first = next(pairs, None)
    require(first, f"{source.corpus.name} has no pair with text on both sides. Check it.")
    yield first  # type: ignore[misc]
    yield from pairs
