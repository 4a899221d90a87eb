"""Turns the token ids that search has found into text."""

from collections.abc import Sequence
from typing import NamedTuple

from t2t_jax.data.tokenizers.vocabulary import Vocabulary
from t2t_jax.errors import require
from t2t_jax.inference.batching import Found
from t2t_jax.inference.text.line_splitting import Source
from t2t_jax.languages import UNSPACED, base_language


class Translation(NamedTuple):
    """A translation, with the score by which its search ranked it."""

    text: str
    score: float


def detokenised(
    vocabulary: Vocabulary, source: Source, found: Found
) -> tuple[list[Translation], list[str]]:
    """Returns the translations, and the characters of the source that the first has lost."""
    require(found, "The model gives no translation a finite score. Check its weights.")
    unknowns = unknowns_in(vocabulary, *source)
    spelled = [restore_unknowns(vocabulary, unknowns, ids) for ids, _ in found]
    texts = [Translation(text, x[1]) for (text, _), x in zip(spelled, found, strict=True)]
    return texts, dict(spelled)[texts[0].text]


def joined(pieces: list[list[Translation]], language: str) -> list[Translation]:
    """Joins the k-th translations of a line's pieces into the line's k-th translation."""
    space = "" if base_language(language) in UNSPACED else " "
    return [
        Translation(space.join(part.text for part in parts), sum(part.score for part in parts))
        for parts in zip(*pieces, strict=False)
    ] or [Translation("", 0.0)]


class Unknown(NamedTuple):
    """The text of an unknown token, with the pieces before and after it."""

    text: str
    before: str
    after: str


def unknowns_in(vocabulary: Vocabulary, text: str, ids: Sequence[int]) -> list[Unknown]:
    """Returns the text and the neighbouring pieces of each unknown token in a source."""
    if vocabulary.source.unk_id not in ids:
        return []
    return _with_neighbours(vocabulary.source.split(text), ids, vocabulary.source.unk_id)


def restore_unknowns(
    vocabulary: Vocabulary, unknowns: list[Unknown], ids: Sequence[int]
) -> tuple[str, list[str]]:
    """Returns a translation's text, and the source's unknown texts that are missing from it.

    The texts are restored only if they match the translation's unknown tokens one to one.
    """
    target, texts = vocabulary.target, sorted(unknown.text for unknown in unknowns)
    if unknowns:
        slots = _with_neighbours([target.pieces[token] for token in ids], ids, target.unk_id)
        replacements = [_best_match(slot, unknowns) for slot in slots]
        if sorted(replacements) == texts:
            return target.decode(ids, replacements), []
    return target.decode(ids), texts


def leaves_a_gap(vocabulary: Vocabulary, text: str, ids: Sequence[int], found: Found) -> bool:
    """Tells whether a translation of a source has an unknown token for which there is no text."""
    with_gaps = [tokens for tokens, _ in found if vocabulary.target.unk_id in tokens]
    unknowns = unknowns_in(vocabulary, text, ids) if with_gaps else []
    return any(not unknowns or restore_unknowns(vocabulary, unknowns, x)[1] for x in with_gaps)


def _best_match(slot: Unknown, unknowns: list[Unknown]) -> str:
    """Returns the unknown text whose neighbouring pieces match best, or "" if several tie.

    Position cannot decide, since translation reorders words.
    """
    scores = [(x.before == slot.before) + (x.after == slot.after) for x in unknowns]
    best_score = max(scores)
    best = {x.text for x, score in zip(unknowns, scores, strict=True) if score == best_score}
    return best.pop() if len(best) == 1 else ""


def _with_neighbours(pieces: list[str], ids: Sequence[int], unk_id: int) -> list[Unknown]:
    padded = ["", *pieces, ""]
    positions = (i + 1 for i, token in enumerate(ids) if token == unk_id)
    return [Unknown(padded[i], padded[i - 1], padded[i + 1]) for i in positions]
