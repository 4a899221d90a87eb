"""All that the step knows of an objective."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int, Key

from t2t_jax.data.rows import Batch
from t2t_jax.model import Transformer
from t2t_jax.training.loss import LossSums


class StepContext(NamedTuple):
    """What differs from step to step. A row's keys are the same on any mesh."""

    step: Int[Array, ""]  # how many are done
    dropout_keys: Key[Array, " rows"]
    draw_keys: Key[Array, " rows"]  # for whatever else is random

    def uniform(self, length: int) -> Float[Array, "rows length"]:
        return jax.vmap(lambda key: jax.random.uniform(key, (length,)))(self.draw_keys)


# The step divides the loss by the tokens, once both are summed over devices and micro-batches.
Objective = Callable[[Transformer, Batch, StepContext], LossSums]
