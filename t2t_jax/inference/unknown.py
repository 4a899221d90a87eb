"""Copies characters that are unknown to the vocabulary from a source to its translation.

A model sees each run of such characters as the unknown token, and tends to copy that token.
"""

from collections.abc import Sequence
from typing import NamedTuple

from t2t_jax.data.vocabulary import Vocabulary
from t2t_jax.inference.batching import Found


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
