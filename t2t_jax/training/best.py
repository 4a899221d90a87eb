"""The best validation so far, and the patience that counts from it."""

import math
from typing import Any, NamedTuple

from t2t_jax.training.config import TrainConfig

_STORED_AS = ("step", "bleu", "perplexity", "measure")  # in a checkpoint's notes


class Best(NamedTuple):
    step: int = 0  # 0 until there has been a validation
    score: float = -1.0  # BLEU, or the metric of `train.metric`
    perplexity: float = 0.0
    measure: str = ""  # tells validation sets and metrics apart, whose scores cannot be compared

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> "Best":
        return cls(*(notes[key] for key in _STORED_AS))

    def as_notes(self) -> dict[str, Any]:
        return dict(zip(_STORED_AS, self, strict=True))

    def updated(self, step: int, score: float, perplexity: float) -> "Best":
        """Returns the better of the two. Perplexity breaks ties, as while BLEU is still 0."""
        better = not self.step or (score, -perplexity) > (self.score, -self.perplexity)
        finite = math.isfinite(score) and math.isfinite(perplexity)
        return Best(step, score, perplexity, self.measure) if better and finite else self

    def out_of_patience(self, step: int, config: TrainConfig) -> bool:
        validations_since = step // config.eval_every - self.step // config.eval_every
        return bool(self.step and config.patience and validations_since >= config.patience)
