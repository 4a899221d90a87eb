"""A validation or test set, read and checked before any long work starts."""

import itertools

from t2t_jax.experiment.config import Config
from t2t_jax.experiment.preparation import corpus_of
from t2t_jax.inference import Translator
from t2t_jax.metrics import Scorer


class HeldOut:
    def __init__(self, config: Config, name: str) -> None:
        self.name = name
        self.sources, self.references = corpus_of(config, name).sides()
        self.scorer = Scorer([self.references], config.data.target_lang, config.score)

    def validate(self, translator: Translator) -> dict[str, float]:
        """Greedy search ranks checkpoints much as a beam does, in a fraction of the time."""
        return {
            "valid_bleu": self.scorer(translator.translate(self.sources, beam_size=1)).bleu,
            "valid_perplexity": translator.perplexity(self.sources, self.references),
        }

    def report(self, translator: Translator, examples: int = 3) -> str:
        """A few translations, and the scores of all."""
        translations = translator.translate(self.sources)
        rows = zip(self.sources, translations, self.references, strict=True)
        shown = "".join(
            f"Source:      {source}\nTranslation: {translation}\nReference:   {reference}\n\n"
            for source, translation, reference in itertools.islice(rows, examples)
        )
        return f"{shown}{self.name}, {len(translations):,} sentences\n{self.scorer(translations)}"
