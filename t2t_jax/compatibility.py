"""What goes with what.

Each part of a model or of a run states its `Traits`: what it supports, and what it needs of the
other parts. A part that states nothing supports nothing, so it stays off every fast path.
"""

import enum
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from t2t_jax.errors import UserError


class Capability(enum.Flag):
    """Something that a part, a search, a fast path or an export may need of a model."""

    STEPWISE = enum.auto()
    CACHE = enum.auto()
    PAGED_CACHE = enum.auto()
    FUSED_ATTENTION = enum.auto()
    FUSED_LOSS = enum.auto()
    EARLY_CAST = enum.auto()
    ATTENTION_WEIGHTS = enum.auto()
    POSITION_BIAS = enum.auto()
    POSITIONS_IN_ATTENTION = enum.auto()
    DOT_PRODUCT = enum.auto()
    ENCODER_STATES = enum.auto()
    TWO_VOCABULARIES = enum.auto()
    TEACHER_FORCING = enum.auto()
    EXPORT = enum.auto()


NOTHING = Capability(0)
EVERYTHING = ~NOTHING

_MEANINGS = {
    Capability.STEPWISE: "generate one token at a time",
    Capability.CACHE: "decode from cached keys and values",
    Capability.PAGED_CACHE: "decode from the CPU's paged cache",
    Capability.FUSED_ATTENTION: "use a fused attention kernel",
    Capability.FUSED_LOSS: "fuse its output layer with the loss",
    Capability.EARLY_CAST: "have its weights cast before it runs",
    Capability.ATTENTION_WEIGHTS: "give its attention weights",
    Capability.POSITION_BIAS: "take its positions as a bias on attention",
    Capability.POSITIONS_IN_ATTENTION: "do without positions in its embeddings",
    Capability.DOT_PRODUCT: "score attention by dot products",
    Capability.ENCODER_STATES: "pass on more of its encoder than the output",
    Capability.TWO_VOCABULARIES: "work with a vocabulary for each side",
    Capability.TEACHER_FORCING: "train on the reference's tokens",
    Capability.EXPORT: "be written in another toolkit's format",
}


class Traits(NamedTuple):
    supports: Capability = NOTHING
    needs: Capability = NOTHING
    advice: str = "Do without one of the two."  # for the user who asks for what it lacks


def needing(needs: Capability) -> Traits:
    """Returns the traits of a part that stands in no other's way."""
    return Traits(EVERYTHING, needs)


def check_compatible(parts: Mapping[str, Traits]) -> None:
    """Refuses a part that needs what another lacks. The keys name the parts as a user would."""
    for (name, part), (other_name, other) in itertools.permutations(parts.items(), 2):
        for lacking in part.needs & ~other.supports:
            raise UserError(
                f"{name} does not go with {other_name}, which cannot {_MEANINGS[lacking]}. "
                f"{other.advice}"
            )
