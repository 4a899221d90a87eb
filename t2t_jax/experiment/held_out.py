"""A validation or test set, read and checked before any long work starts."""

import dataclasses
import hashlib
import itertools
from typing import Any

from t2t_jax.data.corpus import open_configured
from t2t_jax.data.text import clean
from t2t_jax.experiment.config import Config
from t2t_jax.inference import Translator
from t2t_jax.metrics import Scorer
from t2t_jax.metrics.own import OwnMetric

_EXAMPLES = 3


class HeldOut:
    def __init__(self, config: Config, name: str) -> None:
        self.name = name
        self.sources, *written = open_configured(name, config.data).test_set()
        self.references = list(map(clean, written[0]))  # as the model and its corpus have them
        self.scorer = Scorer(written, config.data.target_lang, config.score)
        own = [config.train.metric] if config.train.metric else []
        self._own = [OwnMetric("train.metric", name) for name in own]
        self.ranked_by = f"valid_{self._own[0].name if own else 'bleu'}"
        measure = (self.sources, *written, config.score, *own)
        self.fingerprint = hashlib.sha256(repr(measure).encode()).hexdigest()

    def validate(self, translator: Translator) -> dict[str, float]:
        """Scores a greedy search, which ranks checkpoints much as a beam does, in far less time."""
        greedy = translator.translate(
            self.sources, method="beam", beam_size=1, split_sentences=False
        )
        return {
            "valid_bleu": self.scorer(greedy).bleu,
            "valid_perplexity": translator.perplexity(self.sources, self.references),
        } | {f"valid_{name}": score for name, score in self._own_scores(greedy).items()}

    def report(self, translator: Translator) -> tuple[dict[str, Any], str]:
        """Returns the scores by name, and a text that shows them after a few translations."""
        translations = translator.translate(self.sources, split_sentences=False)  # as `evaluate`
        rows = zip(self.sources, translations, self.references, strict=True)
        shown = "".join(
            f"Source:      {source}\nTranslation: {translation}\nReference:   {reference}\n\n"
            for source, translation, reference in itertools.islice(rows, _EXAMPLES)
        )
        scores, own = self.scorer(translations), self._own_scores(translations)
        lines = [f"{self.name}, {len(translations):,} sentences", str(scores)]
        lines += [f"{name}: {score:.4f}" for name, score in own.items()]
        return dataclasses.asdict(scores) | own, shown + "\n".join(lines)

    def _own_scores(self, translations: list[str]) -> dict[str, float]:
        return {x.name: x(self.sources, translations, self.references) for x in self._own}
