"""Scores a model, or a file of translations, on a test set."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t2t_jax.data.corpus import Corpus, open_corpus
from t2t_jax.data.formats import read_parallel
from t2t_jax.data.outputs import require_harmless, writing
from t2t_jax.data.text import suffix
from t2t_jax.errors import require
from t2t_jax.metrics import ScoreConfig, Scorer, Scores

if TYPE_CHECKING:
    from t2t_jax.inference.translator import Translator

Figures = dict[str, Any]

_WHOLE_SEGMENTS = {"split_sentences": False}  # as others score them
_LINES = {
    "compound_split_bleu": "Compound-split BLEU (not sacreBLEU): {compound_split_bleu:.2f}",
    "perplexity": "Perplexity: {perplexity:.2f}",
    "bleu_interval": "BLEU's 95% interval: {bleu_interval[0]:.2f} to {bleu_interval[1]:.2f}",
    "chrf_interval": "chrF's 95% interval: {chrf_interval[0]:.2f} to {chrf_interval[1]:.2f}",
    "bleu_p_value": "The baseline's BLEU: {baseline_bleu:.2f}, p = {bleu_p_value:.3f}",
    "chrf_p_value": "The baseline's chrF: {baseline_chrf:.2f}, p = {chrf_p_value:.3f}",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What to score on, and how. None leaves a choice to the model folder."""

    data: str | None = None  # a corpus, instead of the two below
    source: str | None = None
    references: Sequence[str] = ()
    encoding: str = "utf-8"
    tfds_dir: str = ""
    source_lang: str | None = None
    target_lang: str | None = None
    tokenize: str | None = None
    lowercase: bool | None = None
    confidence: bool = False
    baseline: str | None = None  # another system's translations
    decoding: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `translate`

    def of_file(self, path: str) -> Figures:
        hypotheses, *references = read_parallel([path, *self.references], self.encoding)
        ending = suffix(self.references[0])[1:]  # the language of "test.zh"
        scorer = self._scorer(references, ending if len(ending) == 2 else "", ScoreConfig())
        return self._figures(scorer, hypotheses, self._read_baseline(scorer))

    def read(self, source_lang: str, target_lang: str) -> tuple[list[list[str]], Sequence[str]]:
        """The sources followed by each set of references, and the files that they are from."""
        if not self.data:
            files = [str(self.source), *self.references]
            return read_parallel(files, self.encoding), files
        corpus = self.corpus(source_lang, target_lang)
        return list(corpus.sides()), corpus.files

    def corpus(self, source_lang: str, target_lang: str) -> Corpus:
        """`data`, in the model's languages unless others are named."""
        languages = self.source_lang or source_lang, self.target_lang or target_lang
        return open_corpus(str(self.data), languages, self.encoding, self.tfds_dir)

    def of_model(self, translator: "Translator", output: str | None = None) -> Figures:
        """Translates and scores. The translations are kept in `output`, if that is given."""
        settings = translator.settings
        (sources, *references), files = self.read(settings.source_lang, settings.target_lang)
        if output:
            require_harmless(output, [*files, self.baseline or ""])
        scorer = self._scorer(references, settings.target_lang, settings.score)
        baseline = self._read_baseline(scorer)
        with writing(output or os.devnull) as file:
            translations = translator.translate(sources, **_WHOLE_SEGMENTS | self.decoding)
            text = "".join(f"{line}\n" for line in translations)
            file.write(text.encode(self.encoding, "backslashreplace"))  # as a baseline is read
        prefix = self.decoding.get("prefix")
        perplexity = {"perplexity": translator.perplexity(sources, references[0], prefix=prefix)}
        return self._figures(scorer, translations, baseline) | perplexity

    def _scorer(self, references: list[list[str]], language: str, config: ScoreConfig) -> Scorer:
        lowercase = config.lowercase if self.lowercase is None else self.lowercase
        config = ScoreConfig(tokenize=self.tokenize or config.tokenize, lowercase=lowercase)
        return Scorer(references, self.target_lang or language, config)

    def _read_baseline(self, scorer: Scorer) -> list[str] | None:
        if not self.baseline:
            return None
        (lines,) = read_parallel([self.baseline], self.encoding)
        require(
            len(lines) == scorer.size,
            f"{self.baseline} has {len(lines)} lines but the references have {scorer.size}.",
        )
        return lines

    def _figures(
        self, scorer: Scorer, hypotheses: list[str], baseline: list[str] | None
    ) -> Figures:
        figures = dataclasses.asdict(scorer(hypotheses))
        if (compound_split := scorer.compound_split_bleu(hypotheses)) is not None:
            figures["compound_split_bleu"] = compound_split
        if self.confidence or baseline:
            figures |= scorer.bootstrap(hypotheses, baseline)
        return figures


def figures_text(figures: Figures) -> str:
    lines = [f"Step {figures['step']}"] if "step" in figures else []
    lines.append(str(Scores(*(figures[field.name] for field in dataclasses.fields(Scores)))))
    for key, form in _LINES.items():
        if key in figures:
            lines.append(form.format_map(figures))
    return "\n".join(lines)
