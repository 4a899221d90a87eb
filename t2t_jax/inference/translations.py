"""Turns the token ids that search has found into text."""

from typing import NamedTuple

from t2t_jax.data.vocabulary import Vocabulary
from t2t_jax.decoding import DecodeConfig, rank_by_expected_utility
from t2t_jax.errors import require
from t2t_jax.inference.batching import Found
from t2t_jax.inference.line_splitting import Source
from t2t_jax.inference.unknown import restore_unknowns, unknowns_in
from t2t_jax.languages import UNSPACED, base_language
from t2t_jax.metrics.utility import chrf_utility


class Translation(NamedTuple):
    """A translation, with the score by which its search ranked it."""

    text: str
    score: float


def detokenised(
    vocabulary: Vocabulary, source: Source, found: Found, config: DecodeConfig
) -> tuple[list[Translation], list[str]]:
    """Returns the translations, and the characters of the source that the first has lost."""
    require(found, "The model gives no translation a finite score. Check its weights.")
    unknowns = unknowns_in(vocabulary, *source)
    spelled = [restore_unknowns(vocabulary, unknowns, ids) for ids, _ in found]
    texts = [Translation(text, x[1]) for (text, _), x in zip(spelled, found, strict=True)]
    if config.method == "mbr":
        ranked = rank_by_expected_utility([text for text, _ in texts], chrf_utility())
        texts = [Translation(*candidate) for candidate in ranked]
    return texts, dict(spelled)[texts[0].text]


def joined(pieces: list[list[Translation]], language: str) -> list[Translation]:
    """Joins the k-th translations of a line's pieces into the line's k-th translation."""
    space = "" if base_language(language) in UNSPACED else " "
    return [
        Translation(space.join(part.text for part in parts), sum(part.score for part in parts))
        for parts in zip(*pieces, strict=False)
    ] or [Translation("", 0.0)]
