"""What the neural metrics share: chunks of bounded size, no work done twice, and a signature."""

import abc
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from tqdm import tqdm

from t2t_jax.errors import require
from t2t_jax.metrics.metric import Lines, Measured, Metric
from t2t_jax.parallel.processes import is_leader

log = logging.getLogger(__name__)

_CHUNK_CHARACTERS, _CHUNK_ROWS = 2**19, 4096

# Each row's score, and whether one of its texts was cut.
Scored = tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]


class Row(NamedTuple):
    """What is scored. A text that the metric does not read is empty."""

    source: str
    translation: str
    reference: str


class NeuralMetric(Metric):
    _has_warned = False  # training and cleaning score many times

    @staticmethod
    @abc.abstractmethod
    def default_model(language: str, has_references: bool) -> str: ...

    @abc.abstractmethod
    def score(self, rows: Sequence[Row]) -> Scored: ...

    def sign_with(self, model: str, revision: str, **settings: object) -> None:
        sides = {"source": self.reads_source, "reference": self.reads_reference}
        fields = {"model": model, "revision": revision, **settings, "dtype": "float32"}
        fields["reads"] = "+".join(side for side, is_read in sides.items() if is_read)
        self.signature = "|".join(f"{key}:{value}" for key, value in fields.items())

    def measure(
        self, sources: Lines | None, systems: Sequence[Lines], references: Sequence[Lines]
    ) -> list[Measured]:
        self.require_inputs(sources is not None, bool(references))
        unread = [""] * len(systems[0])
        sources = sources if sources and self.reads_source else unread
        lines = zip(
            sources, references[0] if self.reads_reference else unread, *systems, strict=True
        )
        # By sentence and then by system, so that a chunk holds few sources and references.
        rows = [Row(source, x, reference) for source, reference, *each in lines for x in each]
        distinct, found = dict.fromkeys(rows), dict[Row, np.ndarray]()
        quiet = None if is_leader() else True
        with tqdm(desc=self.label, total=len(distinct), disable=quiet, leave=False) as bar:
            for chunk in _chunks(distinct):
                found |= dict(zip(chunk, np.column_stack(self.score(chunk)), strict=True))
                bar.update(len(chunk))
        scores, cut = np.stack([found[x] for x in rows]).reshape(-1, len(systems), 2).T
        require(np.isfinite(scores).all(), f"{self.label} gives no finite score. Check its model.")
        if cut.any() and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{self.label} has cut a text at its model's limit in {cut.any(0).sum():,} of "
                f"{len(unread):,} sentences, and does not see what follows."
            )
        return [Measured.mean(x, int(y.sum())) for x, y in zip(scores, cut, strict=True)]


def distinct_texts(*columns: Iterable[str]) -> tuple[list[str], list[np.ndarray]]:
    """Returns each text once, and for each column the indices of its texts."""
    indices: dict[str, int] = {}
    places = [np.array([indices.setdefault(x, len(indices)) for x in each]) for each in columns]
    return list(indices), places


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, texts, characters = [], set[str](), 0
    for row in rows:
        chunk.append(row)
        characters += sum(map(len, set(row) - texts))
        texts.update(row)
        if characters > _CHUNK_CHARACTERS or len(chunk) == _CHUNK_ROWS:
            yield chunk
            chunk, texts, characters = [], set(), 0
    if chunk:
        yield chunk
