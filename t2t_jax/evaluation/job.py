"""Scores a model, or a file of translations, on a test set."""

import dataclasses
import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from t2t_jax.data.corpora.compression import suffixes
from t2t_jax.data.corpora.corpus import Corpus, open_corpus
from t2t_jax.data.corpora.formats import Languages, read_parallel, unequal_lengths
from t2t_jax.data.corpora.identification import check_languages
from t2t_jax.data.corpora.outputs import require_safe_output, writing
from t2t_jax.data.corpora.text import clean, decode_lines, plain_sentences
from t2t_jax.data.directions import SEVERAL
from t2t_jax.errors import printable, require
from t2t_jax.languages import target_among
from t2t_jax.metrics import ScoreConfig, Scorer, Scores
from t2t_jax.metrics.own import OwnMetric

if TYPE_CHECKING:
    from t2t_jax.inference.translator import Translator

log = logging.getLogger(__name__)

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
    swapped: bool = False  # whether the corpus's targets are the sources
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
    metrics: Sequence[str] = ()  # the user's own, as "package.module:function"
    decoding: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `translate`

    def of_file(self, path: str) -> Figures:
        """Scores translations that exist already. "-" stands for standard input."""
        require_safe_output(None, [path, *self.references, self.baseline or ""])
        own, sources = self._own_metrics(), None
        if self.data:
            require(
                self.source_lang and self.target_lang,
                "--hypothesis with --data needs --source-lang and --target-lang.",
            )
            name, (sources, *references) = (
                self.data,
                self.checked_corpus(("", ""), False).test_set(),
            )
        elif self.source:
            name, (sources, *references) = self.references[0], self.read("", "")[0]
        else:
            name, references = self.references[0], read_parallel(self.references, self.encoding)
        hypotheses = self._read_hypotheses(path)
        if len(hypotheses) != len(references[0]):
            shown = "Standard input" if path == "-" else path
            raise unequal_lengths(shown, len(hypotheses), name, len(references[0]))
        scorer = self._scorer(references, _language_of(name), ScoreConfig())
        _show_first("translation", hypotheses, references)
        baseline = self._read_baseline(scorer)
        figures = self._figures(scorer, hypotheses, baseline)
        return figures | _own_figures(own, sources, hypotheses, baseline, references[0])

    def read(
        self, source_lang: str, target_lang: str, opened: Corpus | None = None
    ) -> tuple[list[list[str]], Sequence[str]]:
        """Returns the sources followed by each set of references, and their files."""
        if not self.data:
            files = [str(self.source), *self.references]
            sources, *references = read_parallel(files, self.encoding)
            return [list(map(clean, sources)), *references], files
        corpus = opened or self.corpus(source_lang, target_lang)
        return corpus.test_set(), corpus.files

    def corpus(self, source_lang: str, target_lang: str, blank_rows: bool = False) -> Corpus:
        """Opens `data`, in the model's languages unless others are named."""
        languages = self.source_lang or source_lang, self.target_lang or target_lang
        corpus = open_corpus(
            str(self.data), languages, self.encoding, self.tfds_dir, blank_rows=blank_rows
        )
        return corpus.swapped() if self.swapped else corpus

    def checked_corpus(
        self, languages: Languages, multilingual: bool, blank_rows: bool = False
    ) -> Corpus:
        """Opens `data` as `corpus` does, and makes sure that its sides are not swapped."""
        corpus = self.corpus(*languages, blank_rows)
        named = self.source_lang or languages[0], self.target_lang or languages[1]
        check_languages(corpus, named, multilingual)
        return corpus

    def for_model(self, translator: "Translator") -> tuple[Languages, dict[str, Any]]:
        """Returns the languages that the data has by default, and those to ask of the model.

        For a model without a choice, the languages that were named are those of the data alone.
        """
        settings = translator.settings
        if translator.vocabulary.source.languages:
            own = (settings.source_lang, settings.target_lang)
            source, target = self.source_lang or own[0], self.target_lang or own[1]
            require(
                target != SEVERAL and (source != SEVERAL or not self.data),
                "This model has many languages. Name the data's with --source-lang and "
                "--target-lang.",
            )
            return (source, target), {"source_lang": source, "target_lang": target}
        if not settings.directions:
            tokenizer = translator.vocabulary.source
            chooses = self.target_lang and tokenizer.tags and not tokenizer.needs_tag  # OPUS-MT
            asked = {"target_lang": self.target_lang} if chooses else {}
            return (settings.source_lang, settings.target_lang), asked
        source, target = self.languages_among([x.languages for x in settings.directions])
        return (source, target), {"source_lang": source, "target_lang": target}

    def languages_among(self, trained: Sequence[Languages]) -> Languages:
        """Completes the data's languages from a model's directions. The source may stay ""."""
        target = target_among(self.target_lang, sorted({target for _, target in trained}))
        sources = sorted({source for source, into in trained if into == target})
        source = self.source_lang or (sources[0] if len(sources) == 1 else "")
        require(
            source or not self.data,
            "This model has several source languages. Name that of --data with --source-lang: "
            f"{', '.join(sources)}.",
        )
        return source, target

    def of_model(self, translator: "Translator", output: str | None = None) -> Figures:
        """Translates and scores. The translations are kept in `output`, if that is given."""
        settings, own = translator.settings, self._own_metrics()
        languages, asked = self.for_model(translator)
        corpus = self.checked_corpus(languages, bool(asked)) if self.data else None
        (sources, *references), files = self.read(*languages, corpus)
        if output:
            require_safe_output(output, [*files, self.baseline or ""])
        scorer = self._scorer(references, languages[1], settings.score)
        _show_first("source", sources, references)
        baseline = self._read_baseline(scorer)
        with writing(output or os.devnull) as file:
            translations = translator.translate(sources, **_WHOLE_SEGMENTS | asked | self.decoding)
            text = "".join(f"{line}\n" for line in translations)
            file.write(text.encode(self.encoding, "backslashreplace"))  # as a baseline is read
        asked["prefix"] = self.decoding.get("prefix")
        perplexity = {"perplexity": translator.perplexity(sources, references[0], **asked)}
        figures = self._figures(scorer, translations, baseline) | perplexity
        return figures | _own_figures(own, sources, translations, baseline, references[0])

    def _own_metrics(self) -> list[OwnMetric]:
        own = [OwnMetric("--metric", name) for name in dict.fromkeys(self.metrics)]
        names = {metric.name for metric in own}
        require(len(names) == len(own), "Two functions of --metric have one name. Rename one.")
        return own

    def _read_hypotheses(self, path: str) -> list[str]:
        if path != "-":
            return read_parallel([path], self.encoding)[0]
        name = "Standard input"
        return list(plain_sentences(decode_lines(sys.stdin.buffer, name, self.encoding), name))

    def _scorer(self, references: list[list[str]], language: str, config: ScoreConfig) -> Scorer:
        lowercase = config.lowercase if self.lowercase is None else self.lowercase
        config = ScoreConfig(tokenize=self.tokenize or config.tokenize, lowercase=lowercase)
        scorer = Scorer(references, self.target_lang or language, config)
        if self.confidence or self.baseline:
            scorer.require_resampling_fits()
        return scorer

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


def _own_figures(
    metrics: list[OwnMetric],
    sources: list[str] | None,
    hypotheses: list[str],
    baseline: list[str] | None,
    references: list[str],
) -> Figures:
    systems = {"": hypotheses} | ({"baseline_": baseline} if baseline else {})
    return {
        whose + metric.name: metric(sources, lines, references)
        for whose, lines in systems.items()
        for metric in metrics
    }


def _language_of(path: str) -> str:
    """Returns the language of a name such as "test.zh" or "test.zh.xml", or else nothing."""
    endings = [x[1:] for x in suffixes(path) if x not in (".xml", ".sgm", ".sgml")]
    return endings[-1] if endings and len(endings[-1]) == 2 else ""


def _show_first(kind: str, lines: list[str], references: list[list[str]]) -> None:
    """Logs the first pair, in which a wrong column or direction is plain to see."""
    form = "First pair of %d:\n  %s: %.200s\n  reference: %.200s"
    log.info(form, len(lines), kind, lines[0], references[0][0])


def figures_text(figures: Figures, own_metrics: Sequence[str] = ()) -> str:
    lines = [f"Step {figures['step']}"] if "step" in figures else []
    lines += [printable(f"Corpus: {figures['corpus']}")] if "corpus" in figures else []
    lines.append(str(Scores(*(figures[field.name] for field in dataclasses.fields(Scores)))))
    names = dict.fromkeys(name.partition(":")[2] for name in own_metrics)
    lines += [f"{name}: {figures[name]:.4f}" for name in names]
    lines += [form.format_map(figures) for key, form in _LINES.items() if key in figures]
    if "baseline_bleu" in figures:
        lines += [f"The baseline's {name}: {figures[f'baseline_{name}']:.4f}" for name in names]
    return "\n".join(lines)
