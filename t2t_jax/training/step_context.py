"""What the training step tells an objective."""

from typing import NamedTuple

from jaxtyping import Array, Int, Key


class StepContext(NamedTuple):
    """What differs from step to step. A row's keys are the same on any mesh."""

    step: Int[Array, ""]  # how many are done
    dropout_keys: Key[Array, " rows"]
    sampling_keys: Key[Array, " rows"]  # for whatever else is random
