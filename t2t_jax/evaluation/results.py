"""The scores of several systems on one test set, with their intervals and paired tests."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from t2t_jax.errors import require
from t2t_jax.metrics import Scorer, significance
from t2t_jax.metrics.metric import Metric

Figures = dict[str, Any]


class TestSet(NamedTuple):
    sources: list[str] | None
    references: list[list[str]]  # each set of them, of which there may be none
    documents: list[str] | None = None  # the name of each sentence's document

    @property
    def size(self) -> int:
        return len(self.sources or self.references[0])


class Column:
    """One metric's scores of all systems."""

    def __init__(self, metric: Metric, test_set: TestSet, systems: Mapping[str, list[str]]) -> None:
        found = metric.measure(test_set.sources, [*systems.values()], test_set.references)
        self.metric, self.measured = metric, dict(zip(systems, found, strict=True))
        self.scores = {system: x.score for system, x in self.measured.items()}
        finite = np.isfinite([*self.scores.values()]).all()
        require(finite, f"{metric.label} gives a score that is not finite. Check the metric.")
        self._statistics = {
            x: y.statistics for x, y in self.measured.items() if y.statistics is not None
        }
        self.by_sentence = len(self._statistics) == len(systems)  # which all below needs

    @functools.cached_property
    def _resampled(self) -> dict[str, significance.Resampled]:
        found = significance.resampled(self.metric, [*self._statistics.values()])
        return dict(zip(self.scores, found, strict=True))

    @functools.cached_property
    def sentences(self) -> dict[str, list[float]]:
        return {system: self.metric.of_sentences(x) for system, x in self._statistics.items()}

    def interval(self, system: str) -> list[float]:
        return significance.interval(self._resampled[system])

    def p_value(self, first: str, second: str) -> float:
        difference = self.scores[first] - self.scores[second]
        return significance.p_value(self._resampled[first], self._resampled[second], difference)

    def of_part(self, system: str, sentences: Sequence[int]) -> float:
        return self.metric.of_sums(self._statistics[system][np.asarray(sentences)].sum(0))

    def is_best(self, system: str) -> bool:
        sign = self.metric.sign
        return sign * self.scores[system] == max(sign * x for x in self.scores.values())


class Results:
    """Scores systems with the scorer's BLEU and chrF, if there is one, and then with the metrics.

    `outside` holds the baseline, if that is not one of the systems.
    """

    def __init__(
        self,
        test_set: TestSet,
        systems: dict[str, list[str]],
        baseline: str | None,
        outside: dict[str, list[str]],
        scorer: Scorer | None,
        metrics: Sequence[Metric],
        lead: str,
    ) -> None:
        self.test_set, self.baseline, self._scorer = test_set, baseline, scorer
        self.given, self.systems = list(systems), outside | systems
        self.lead = lead  # the name of the metric that picks a report's sentences
        self._always = scorer.metrics if scorer else []
        self.columns = [Column(x, test_set, self.systems) for x in (*self._always, *metrics)]
        self.perplexity: dict[str, float] = {}  # of a system that is a model

    def figures(self, system: str, intervals: bool = False) -> Figures:
        """Returns one system's line of JSON."""
        figures: Figures = {}
        for column in self.columns:
            metric, name = column.metric, column.metric.name
            figures[name] = column.scores[system]
            if metric.signature:
                figures[f"{name}_signature"] = metric.signature
            if metric not in self._always:
                figures[f"{name}_better"] = "higher" if metric.higher_is_better else "lower"
            if cut := column.measured[system].cut:
                figures[f"{name}_cut"] = cut
            if column.by_sentence and (intervals or self.baseline):
                figures[f"{name}_interval"] = column.interval(system)
            if self.baseline and (system != self.baseline or len(self.systems) == 1):
                figures[f"baseline_{name}"] = column.scores[self.baseline]
                if column.by_sentence:
                    figures[f"{name}_p_value"] = column.p_value(system, self.baseline)
        if self._scorer:
            figures["exact"] = self._scorer.exact(self.systems[system])
            if (bleu := self._scorer.compound_split_bleu(self.systems[system])) is not None:
                figures["compound_split_bleu"] = bleu
        if system in self.perplexity:
            figures["perplexity"] = self.perplexity[system]
        return figures

    def sentences(self) -> Iterator[Figures]:
        """Yields a record for each sentence and system, with its texts and its scores."""
        sources, references, documents = self.test_set
        shared = {
            "document": documents,
            "source": sources,
            "reference": next(iter(references), None),
        }
        scored = [column for column in self.columns if column.by_sentence]
        for i in range(self.test_set.size):
            for system, lines in self.systems.items():
                yield (
                    {"line": i + 1, "system": system}
                    | {key: texts[i] for key, texts in shared.items() if texts}
                    | {"translation": lines[i]}
                    | {column.metric.name: column.sentences[system][i] for column in scored}
                )
