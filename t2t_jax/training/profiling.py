"""Captures a profiler trace of chosen steps."""

import contextlib
import logging

import jax
from etils import epath

from t2t_jax.training.step import TrainState

log = logging.getLogger(__name__)


class Profiler(contextlib.ExitStack):
    """A context that records a profiler trace of a range of training steps."""

    def __init__(self, folder: epath.Path, steps: range) -> None:
        super().__init__()
        self._folder, self._steps = folder, steps

    def after_step(self, step: int, state: TrainState) -> None:
        """Starts or stops the trace. Waits for the devices first, to keep other steps out."""
        if step + 1 == self._steps.start:
            jax.block_until_ready(state)
            self.callback(log.info, "Wrote a trace to %s", self._folder / "plugins" / "profile")
            self.enter_context(jax.profiler.trace(str(self._folder)))
        elif step + 1 == self._steps.stop:
            jax.block_until_ready(state)
            self.close()
