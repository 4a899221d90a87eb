"""Scores a model, or a file of translations, on a test set."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from t2t_jax.data.corpus import open_corpus
from t2t_jax.data.formats import unequal_lengths
from t2t_jax.data.text import read_sentences
from t2t_jax.inference.translator import Translator
from t2t_jax.metrics import ScoreConfig, Scorer, Scores


class Scoring(NamedTuple):
    """What the user asks for. None leaves the choice to the model folder."""

    target_lang: str | None = None
    tokenize: str | None = None
    lowercase: bool | None = None

    def scorer(self, references: list[list[str]], language: str, config: ScoreConfig) -> Scorer:
        given = {"tokenize": self.tokenize, "lowercase": self.lowercase}
        config = dataclasses.replace(config, **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
        return Scorer(references, self.target_lang or language, config)


def score_file(
    hypothesis: str, references: Sequence[str], encoding: str, scoring: Scoring
) -> Scores:
    hypotheses, *texts = _read_aligned([hypothesis, *references], encoding)
    return scoring.scorer(texts, "", ScoreConfig())(hypotheses)


def score_model(
    translator: Translator,
    test_set: str | Sequence[str],
    encoding: str,
    scoring: Scoring,
    **decoding: Any,
) -> Scores:
    """`test_set` is a corpus, or a source file followed by reference files."""
    settings = translator.settings
    if isinstance(test_set, str):
        languages = settings.source_lang, scoring.target_lang or settings.target_lang
        sources, *references = open_corpus(test_set, languages, encoding).sides()
    else:
        sources, *references = _read_aligned(test_set, encoding)
    scorer = scoring.scorer(references, settings.target_lang, settings.score)
    return scorer(translator.translate(sources, **decoding))


def _read_aligned(paths: Sequence[str], encoding: str) -> list[list[str]]:
    texts = [list(read_sentences(path, encoding)) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        if len(text) != len(texts[0]):
            raise unequal_lengths(paths[0], len(texts[0]), path, len(text))
    return texts
