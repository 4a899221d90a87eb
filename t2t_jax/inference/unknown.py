"""Carries characters that a vocabulary cannot spell from a source over to its translation.

A model sees each run of them as the unknown token, and tends to copy that token.
"""

from collections.abc import Sequence
from typing import NamedTuple

from t2t_jax.data.vocabulary import Vocabulary


class Unknown(NamedTuple):
    text: str
    before: str  # the piece before it
    after: str


def unknowns_in(vocabulary: Vocabulary, text: str, ids: Sequence[int]) -> list[Unknown]:
    """Lists what stands behind each unknown token of a source."""
    if vocabulary.source.unk_id not in ids:
        return []
    return _around(vocabulary.source.split(text), ids, vocabulary.source.unk_id)


def restored(
    vocabulary: Vocabulary, unknowns: list[Unknown], ids: Sequence[int]
) -> tuple[str, list[str]]:
    """Spells a translation, and lists the unknown texts of its source that it lacks.

    They are put back only if the translation has a place for each, and it is clear which is whose.
    """
    target, texts = vocabulary.target, sorted(unknown.text for unknown in unknowns)
    if unknowns:
        places = _around([target.pieces[token] for token in ids], ids, target.unk_id)
        fillings = [_filling(place, unknowns) for place in places]
        if sorted(fillings) == texts:
            return target.decode(ids, fillings), []
    return target.decode(ids), texts


def _filling(place: Unknown, unknowns: list[Unknown]) -> str:
    """Chooses by the neighbouring pieces, since translation reorders. A tie gives nothing."""
    likeness = [(x.before == place.before) + (x.after == place.after) for x in unknowns]
    most = max(likeness)
    best = {x.text for x, like in zip(unknowns, likeness, strict=True) if like == most}
    return best.pop() if len(best) == 1 else ""


def _around(pieces: list[str], ids: Sequence[int], unk_id: int) -> list[Unknown]:
    padded = ["", *pieces, ""]
    places = (i + 1 for i, token in enumerate(ids) if token == unk_id)
    return [Unknown(padded[i], padded[i - 1], padded[i + 1]) for i in places]
