"""The best validation so far, and the patience that counts from it."""

import dataclasses
import math

from t2t_jax.training.config import TrainConfig


@dataclasses.dataclass(frozen=True)
class Best:
    step: int = 0  # 0 until there has been a validation
    bleu: float = -1.0
    perplexity: float = 0.0
    measure: str = ""  # tells validation sets apart, whose scores cannot be compared

    def updated(self, step: int, bleu: float, perplexity: float) -> "Best":
        """Perplexity breaks ties, which are common while BLEU is still 0."""
        better = math.isfinite(perplexity) and (bleu, -perplexity) > (self.bleu, -self.perplexity)
        return Best(step, bleu, perplexity, self.measure) if better else self

    def out_of_patience(self, step: int, config: TrainConfig) -> bool:
        validations_since = step // config.eval_every - self.step // config.eval_every
        return bool(self.step and config.patience and validations_since >= config.patience)
