"""A validation or test set, read and checked before any long work starts."""

import hashlib
import itertools

from t2t_jax.data.corpus import open_configured
from t2t_jax.data.text import clean
from t2t_jax.experiment.config import Config
from t2t_jax.inference import Translator
from t2t_jax.metrics import Scorer, Scores

_EXAMPLES = 3


class HeldOut:
    def __init__(self, config: Config, name: str) -> None:
        self.name = name
        self.sources, *written = open_configured(name, config.data).test_set()
        self.references = list(map(clean, written[0]))  # as the model and its corpus have them
        self.scorer = Scorer(written, config.data.target_lang, config.score)
        self.fingerprint = hashlib.sha256(
            repr((self.sources, *written, config.score)).encode()
        ).hexdigest()

    def validate(self, translator: Translator) -> dict[str, float]:
        """Greedy search ranks checkpoints much as a beam does, in a fraction of the time."""
        greedy = translator.translate(
            self.sources, method="beam", beam_size=1, split_sentences=False
        )
        return {
            "valid_bleu": self.scorer(greedy).bleu,
            "valid_perplexity": translator.perplexity(self.sources, self.references),
        }

    def report(self, translator: Translator) -> tuple[Scores, str]:
        """The scores, and a text that shows them after a few translations."""
        translations = translator.translate(self.sources, split_sentences=False)  # as `evaluate`
        rows = zip(self.sources, translations, self.references, strict=True)
        shown = "".join(
            f"Source:      {source}\nTranslation: {translation}\nReference:   {reference}\n\n"
            for source, translation, reference in itertools.islice(rows, _EXAMPLES)
        )
        scores = self.scorer(translations)
        return scores, f"{shown}{self.name}, {len(translations):,} sentences\n{scores}"
