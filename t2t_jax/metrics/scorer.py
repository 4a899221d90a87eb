"""Scores translations against references, as a corpus or one by one."""

import dataclasses
import functools
import logging
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from t2t_jax.errors import UserError, require, require_choice
from t2t_jax.languages import CJK, base_language
from t2t_jax.metrics import pitfalls

log = logging.getLogger(__name__)


if TYPE_CHECKING:  # translating needs only ScoreConfig, and should not wait for sacreBLEU
    from sacrebleu.metrics import BLEU, CHRF


# sacreBLEU holds all 1,000 resamples at once.
MOST_RESAMPLED_SENTENCES, _RESAMPLING_BYTES = 50_000, 110_000
# The tokenisers of sacreBLEU that download nothing.
TOKENIZERS = ("auto", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreConfig:
    """The `score` section of a config, which a model folder keeps as its defaults.

    Args:
        tokenize: The sacreBLEU tokeniser for BLEU. "auto" is sacreBLEU's choice for the target
            language, or one that splits a script without spaces. "none" is for tokenised text.
        lowercase: Whether to ignore case.

    >>> Scorer([["Ein Hund."]], "de", ScoreConfig(lowercase=True))(["ein hund."]).exact
    100.0
    """

    tokenize: str = "auto"
    lowercase: bool = False

    def __post_init__(self) -> None:
        require_choice("tokenize", self.tokenize, TOKENIZERS)


@dataclasses.dataclass(frozen=True)
class Scores:
    """The scores of a set of translations, from 0 to 100, as a `Scorer` returns them.

    Attributes:
        bleu: The corpus BLEU.
        bleu_signature: The sacreBLEU signature, which says how to reproduce `bleu`.
        chrf: The corpus chrF.
        chrf_signature: The sacreBLEU signature for `chrf`.
        exact: The percentage of sentences that equal a reference.

    >>> scores = Scorer([["Ja.", "Nein."]], "de", ScoreConfig())(["Ja.", "Doch."])
    >>> scores.exact, scores.bleu_signature.split("|")[:2]
    (50.0, ['nrefs:1', 'case:mixed'])
    """

    bleu: float
    bleu_signature: str
    chrf: float
    chrf_signature: str
    exact: float

    def __str__(self) -> str:
        return (
            f"BLEU {self.bleu:.2f}  {self.bleu_signature}\n"
            f"chrF {self.chrf:.2f}  {self.chrf_signature}\n"
            f"Exactly right: {self.exact:.1f}%"
        )


def make_bleu(language: str, config: ScoreConfig, **options: Any) -> "BLEU":
    from sacrebleu.metrics import BLEU

    language = base_language(language)
    try:
        return BLEU(
            lowercase=config.lowercase,
            tokenize=None if config.tokenize == "auto" else config.tokenize,
            trg_lang=language,
            force=True,  # `pitfalls` warns of tokenised text, and only once
            **options,
        )
    except RuntimeError as error:  # MeCab is an extra of sacreBLEU
        raise UserError(
            f"BLEU for {language} needs a word splitter: pip install 'sacrebleu[{language}]'. "
            "Or score characters (--tokenize char, or score.tokenize in a config)."
        ) from error


def make_chrf(**options: Any) -> "CHRF":
    from sacrebleu.metrics import CHRF

    return CHRF(**options)


class Scorer:
    """A scorer of translations against fixed references, with sacreBLEU's BLEU and chrF.

    Args:
        references: One or more sets of references, each a list with one entry per sentence.
        target_lang: The code of the references' language, which chooses BLEU's default tokeniser.
        config: The tokeniser and the handling of case.

    >>> scorer = Scorer([["Ein Hund läuft durch den Park."]], "de", ScoreConfig())
    >>> print(f"{scorer(['Ein Hund läuft durch den Wald.']).bleu:.1f}")
    64.3
    """

    def __init__(
        self, references: Sequence[Sequence[str]], target_lang: str, config: ScoreConfig
    ) -> None:
        require(
            references and not isinstance(references[0], str),
            "references must be a list of lists. Pass one set of them as [references].",
        )
        self.size = len(references[0])
        self._references, self._config = references, config
        self._cased: Callable[[str], str] = str.lower if config.lowercase else str
        self._by_sentence = list(zip(*(map(self._cased, x) for x in references), strict=True))
        require(self.size, "There are no sentences to score. Check the files.")
        self._language = language = base_language(target_lang)
        self._unspaced = pitfalls.unspaced_tokenizer(references[0])
        if self._unspaced and config.tokenize == "auto" and language not in CJK:
            language = {"zh": "zh", "ja-mecab": "ja"}.get(self._unspaced, "")
            config = dataclasses.replace(config, tokenize=self._unspaced)
        self._bleu, self._chrf = make_bleu(language, config), make_chrf(lowercase=config.lowercase)
        self._warned: set[str] = set()
        self._warn(pitfalls.in_references(references))

    def __call__(self, hypotheses: Sequence[str]) -> Scores:
        """Scores translations against the references.

        Args:
            hypotheses: One translation per sentence, in the order of the references.

        Returns:
            BLEU and chrF with their signatures, and the percentage of exact matches.
        """
        require(
            len(hypotheses) == self.size,
            f"There are {len(hypotheses)} translations for {self.size} references.",
        )
        self._check(hypotheses)
        exact = sum(map(operator.contains, self._by_sentence, map(self._cased, hypotheses)))
        return Scores(
            bleu=corpus_score(self._bleu, hypotheses, self._references),
            bleu_signature=str(self._bleu.get_signature()),
            chrf=corpus_score(self._chrf, hypotheses, self._references),
            chrf_signature=str(self._chrf.get_signature()),
            exact=100 * exact / self.size,
        )

    def compound_split_bleu(self, hypotheses: Sequence[str]) -> float | None:
        """Computes BLEU by the paper's recipe, which is not comparable with sacreBLEU's.

        Args:
            hypotheses: One translation per sentence, in the order of the references.

        Returns:
            The score, or None where the recipe does not apply: with a non-default `ScoreConfig`, an
                unnamed language, Chinese, Japanese, Korean or any script without spaces.
        """
        if self._config != ScoreConfig() or self._language in ("", *CJK) or self._unspaced:
            return None
        return compound_split_bleu(hypotheses, self._references, self._language)

    def require_resampling_fits(self) -> None:
        """Refuses a test set that is too large for `bootstrap`. Call it before translating."""
        require(
            self.size <= MOST_RESAMPLED_SENTENCES,
            f"Intervals and paired tests take at most {MOST_RESAMPLED_SENTENCES:,} sentences, and "
            f"there are {self.size:,}. Score a sample, or leave out --confidence and --baseline.",
        )

    def bootstrap(
        self, hypotheses: Sequence[str], baseline: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Estimates 95% confidence intervals from 1,000 bootstrap resamples.

        Args:
            hypotheses: One translation per sentence, in the order of the references.
            baseline: Another system's translations, for a paired significance test.

        Returns:
            `bleu_interval` and `chrf_interval`, each as [low, high]. With a baseline, also
                `baseline_bleu`, `baseline_chrf`, `bleu_p_value` and `chrf_p_value`.
        """
        from sacrebleu.significance import PairedTest

        self.require_resampling_fits()
        if (gigabytes := self.size * _RESAMPLING_BYTES / 1e9) >= 1:
            log.info("Resampling needs about %.0f GB of memory.", gigabytes)
        self._check(baseline or [])
        systems = [("baseline", baseline)] if baseline else []
        metrics = {"bleu": self._bleu, "chrf": self._chrf}
        test = PairedTest(
            [*systems, ("system", hypotheses)], metrics, self._references, test_type="bs"
        )
        by_metric: list[Any] = list(test()[1].values())[1:]  # after the systems' names
        figures: dict[str, Any] = {}
        for name, results in zip(metrics, by_metric, strict=True):
            ours = results[-1]
            figures[f"{name}_interval"] = [float(ours.mean - ours.ci), float(ours.mean + ours.ci)]
            if baseline:
                # sacreBLEU gives its smallest p-value to systems that do not differ at all.
                p_value = 1.0 if ours.score == results[0].score else ours.p_value
                figures |= {f"baseline_{name}": results[0].score, f"{name}_p_value": p_value}
        return figures

    def _check(self, hypotheses: Sequence[str]) -> None:
        tokenised = self._config.tokenize == "none"
        self._warn(pitfalls.in_translations(hypotheses, self._references, tokenised))

    def _warn(self, messages: Iterable[str]) -> None:
        """Logs each warning only once, although a training run scores many times."""
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                log.warning("%s", message)


_SENTENCES = 500


def corpus_score(
    metric: Any, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> float:
    """Returns the result of `metric.corpus_score`, without holding all n-grams at once."""
    statistics = []
    for start in range(0, len(hypotheses), _SENTENCES):
        part = slice(start, start + _SENTENCES)
        each = metric._extract_corpus_statistics(hypotheses[part], [x[part] for x in references])
        statistics.append([sum(counts) for counts in zip(*each, strict=True)])
    return metric._aggregate_and_compute(statistics).score


_HYPHEN = re.compile(r"(?<=\S)-(?=\S)")


def compound_split_bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], language: str
) -> float:
    """Returns BLEU after normalising punctuation, Moses tokenisation and splitting at hyphens."""
    # Both are slow to import.
    from sacrebleu.metrics import BLEU
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normaliser, tokenizer = MosesPunctNormalizer(), MosesTokenizer(language)

    def tokens(lines: Sequence[str]) -> list[str]:
        plain = map(normaliser.replace_unicode_punct, lines)
        tokenised = (tokenizer.tokenize(line, return_str=True) for line in plain)
        return [_HYPHEN.sub(" ##AT##-##AT## ", line) for line in tokenised]

    bleu = BLEU(tokenize="none", smooth_method="none", force=True)
    return corpus_score(bleu, tokens(hypotheses), [tokens(lines) for lines in references])


Utility = Callable[[str, str], float]  # of a hypothesis and a reference

MAX_REFERENCES = 256  # as many as MBR can draw samples


def chrf_utility() -> Utility:
    """Returns a function for sentence-level chrF, which caches recent references' n-grams."""
    metric_for = functools.lru_cache(MAX_REFERENCES)(
        lambda reference: make_chrf(references=[[reference]])
    )
    return lambda hypothesis, reference: (
        metric_for(reference).corpus_score([hypothesis], None).score
    )


def bleu_utility(language: str, config: ScoreConfig) -> Utility:
    """Returns a function for sacreBLEU's sentence BLEU: smoothed, and with effective order."""
    bleu = make_bleu(language, config, effective_order=True)
    return lambda hypothesis, reference: bleu.sentence_score(hypothesis, [reference]).score
