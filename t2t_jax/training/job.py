"""Connects the training loop of any model to a work folder: its checkpoints, logs and signals."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
from etils import epath

from t2t_jax.errors import Interrupted, require
from t2t_jax.model import Weights
from t2t_jax.parallel.chips import chip_of
from t2t_jax.parallel.processes import is_leader, stop_requests, write_for_all
from t2t_jax.storage.checkpoints import CheckpointWriter, Owner, average_weights, saved_steps
from t2t_jax.storage.frozen import read_frozen, write_frozen
from t2t_jax.storage.tensors import StoredWeights
from t2t_jax.training import loop, resuming
from t2t_jax.training.logs import MetricsLog
from t2t_jax.training.loop import Best, Metrics
from t2t_jax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)

Callback = Callable[[int, Metrics], object]


def checked_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    listed: list[Any] = list(callbacks) if isinstance(callbacks, Iterable) else [None]
    require(all(map(callable, listed)), "callbacks must be a list of functions of (step, metrics).")
    return listed


class Validated(NamedTuple):
    scores: Metrics  # whose names begin with valid_
    summary: str  # for the terminal
    texts: dict[str, str]  # for TensorBoard


class Validation(NamedTuple):
    run: Callable[[Weights], Validated]
    ranked_by: str  # the score that tells the best step, if any does
    measure: str  # if this changes, the best score so far is forgotten


class Job:
    """A run at its newest checkpoint, or else at step 0 with any `first` weights."""

    def __init__(
        self, trainer: Trainer, workdir: epath.Path, owner: Owner, first: StoredWeights | None
    ) -> None:
        self.trainer, self.workdir, self.owner = trainer, workdir, owner
        self.folder = folder = workdir / "checkpoints"
        config, parts = trainer.config, trainer.partition
        if not saved_steps(folder):
            write_for_all(
                folder if parts.frozen else workdir,
                lambda: write_frozen(folder, trainer.initial_frozen(first), parts.trained),
            )
        self._frozen = frozen = read_frozen(folder, needed=True) if parts.frozen else None
        state, self.best = resuming.resume(trainer, folder, owner, first, frozen)
        self.state = trainer.with_frozen(state, frozen.weights if frozen else {})
        self.steps_done = done = int(state.step)
        self.finished = done == config.steps or self.best.out_of_patience(done, config)
        require(
            done <= config.steps,
            f"train.steps is {config.steps}, but {workdir} is at step {done}. "
            f"Set it to {done} to end the run there, or to more.",
        )
        require(
            not config.decays_to_0 or config.steps <= max(config.decay_end, done),
            f"train.steps is {config.steps}, but the learning rate is 0 from step "
            f"{config.decay_end}. "
            "Raise train.decay_steps, or set it to none, which ends the decay with the run.",
        )

    def run(
        self,
        batches: Iterator[Any],
        validation: Validation | None,
        callbacks: Iterable[Callback],
        derived: Callable[[int, Metrics], Metrics] = lambda step, metrics: {},
        profiled: range | None = None,
    ) -> dict[str, Any]:
        """Trains, and logs `derived` figures too.

        Process 0 gets the log's last line, with the best step's scores if the run ends in that.
        """
        config, validated = self.trainer.config, list[Validated]()
        if validation and validation.measure != self.best.measure:
            self.best = Best(measure=validation.measure)
        if self.steps_done == config.steps:
            log.info("There is nothing left to train. A larger train.steps continues the run.")

        def validate(validation: Validation, weights: Weights) -> Metrics:
            validated[:] = [validation.run(weights)]
            return validated[0].scores

        def report(step: int, metrics: Metrics) -> None:
            logged = logs.write(step, metrics | derived(step, metrics))
            if validated:
                _, summary, texts = validated.pop()
                log.info("Step %d: validation %s", step, summary)
                logs.write_events(step, texts)
            for callback in callbacks:
                callback(step, dict(logged))

        with contextlib.ExitStack() as stack:
            should_stop = stack.enter_context(stop_requests())
            writer = stack.enter_context(CheckpointWriter(self.folder, self.owner, self._frozen))
            hooks = loop.Hooks(functools.partial(resuming.save, writer, config), should_stop)
            if chip_of(self.trainer.mesh).platform == "cpu" and self.trainer.mesh.size > 1:
                # With many steps queued, a CPU's devices can wait for each other until XLA aborts.
                hooks.after_step.append(lambda step, state: jax.block_until_ready(state))
            if validation:
                hooks.validate = functools.partial(validate, validation)
                hooks.ranked_by = validation.ranked_by
            if is_leader():
                logs = MetricsLog(self.workdir, self.steps_done, config.steps, self.trainer.figures)
                stack.enter_context(logs)
                logs.write_events(
                    self.steps_done, {"config": (self.workdir / "config.json").read_text()}
                )
                hooks.report = report
                hooks.after_step.append(lambda step, state: logs.advance())
            if profiled and is_leader():
                profiler = stack.enter_context(_Profiler(self.workdir / "tensorboard", profiled))
                profiler.after_step(self.steps_done, self.state)
                hooks.after_step.append(profiler.after_step)
            step, self.best = loop.train(self.trainer, self.state, self.best, batches, hooks)
        del self.state  # whose frozen weights would stay on the devices

        if self.best.out_of_patience(step, config):
            log.info(
                "Stopped early at step %d: no validation has beaten step %d.", step, self.best.step
            )
        elif step < config.steps:
            raise Interrupted(
                f"Stopped and saved at step {step}. The same command goes on from there."
            )
        if not is_leader():
            return {}
        best = logs.lines.get(self.best.step, {}) if config.final_weights == "best" else {}
        return logs.last_line | {name: x for name, x in best.items() if name.startswith("valid_")}

    def final_weights(self) -> StoredWeights:
        """Reads the weights that `train.final_weights` chooses."""
        config, steps = self.trainer.config, saved_steps(self.folder)
        chosen = {
            "last": steps[-1:],
            "best": [self.best.step],
            "average": config.averaged_steps(steps),
        }[config.final_weights]
        require(
            chosen[0] in steps,
            "No checkpoint is known as the best. Train further, or set train.final_weights=last.",
        )
        return average_weights(self.folder, chosen, self.owner)


class _Profiler(contextlib.ExitStack):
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
