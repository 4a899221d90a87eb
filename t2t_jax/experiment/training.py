"""Connects the training loop to a work folder: its batches, its checkpoints and its log."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.sharding import Mesh

from t2t_jax.data import pipeline
from t2t_jax.data.order import Mixture
from t2t_jax.data.rows import Batch, RowLayout
from t2t_jax.errors import Interrupted, require
from t2t_jax.experiment import resuming
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.held_out import HeldOutSets
from t2t_jax.experiment.preparation import Prepared
from t2t_jax.experiment.setup import RunSetup
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.inference import Translator
from t2t_jax.model.probe import check_own_model
from t2t_jax.model.weights import count_parameters
from t2t_jax.parallel.processes import is_leader, stop_requests
from t2t_jax.parallel.sharding import filled_rows, local_rows, put_rows
from t2t_jax.parallel.shared_folder import write_for_all
from t2t_jax.storage.checkpoints import CheckpointWriter, saved_steps
from t2t_jax.storage.frozen import Frozen, read_frozen, write_frozen
from t2t_jax.storage.lazy_weights import StoredWeights
from t2t_jax.training import loop
from t2t_jax.training.best import Best
from t2t_jax.training.flops import flops_per_row, peak_flops
from t2t_jax.training.freezing import Partition
from t2t_jax.training.metrics_log import MetricsLog
from t2t_jax.training.profiling import Profiler
from t2t_jax.training.step import Trainer

log = logging.getLogger(__name__)

Callback = Callable[[int, loop.Metrics], object]


def run_training(
    setup: RunSetup,
    workdir: Workdir,
    prepared: Prepared,
    mesh: Mesh,
    valid: HeldOutSets,
    callbacks: Sequence[Callback],
    profiled: range | None,
) -> tuple[Best, dict[str, Any]]:
    """Trains or resumes. Returns the best validation and, in process 0, the log's last line."""
    config, spec, layout = setup.config, prepared.spec, prepared.layout
    first_weights = setup.first_weights(spec.vocabulary)
    trainer, frozen = _trainer(setup, workdir, prepared, mesh, first_weights)
    state, best = resuming.resume(trainer, workdir.checkpoints, first_weights, frozen)
    state = trainer.with_frozen(state, frozen.weights if frozen else {})
    if spec.settings.model.factory:
        check_own_model(spec.settings.model, state.model_weights())
    if valid and valid.fingerprint != best.measure:
        best = Best(measure=valid.fingerprint)
    steps_done = int(state.step)
    require(
        steps_done <= config.train.steps,
        f"train.steps is {config.train.steps}, but {workdir.path} is at step {steps_done}. "
        f"Set it to {steps_done} to end the run there, or to more.",
    )
    steps, end = config.train.steps, config.train.decay_end
    require(
        config.train.schedule == "inverse_sqrt" or steps <= max(end, steps_done),
        f"train.steps is {steps}, but the learning rate is 0 from step {end}. "
        "Raise train.decay_steps, or set it to none, which ends the decay with the run.",
    )
    require(
        not profiled or steps_done < profiled.start <= config.train.steps,
        f"--profile must start at a step from {steps_done + 1} to {config.train.steps}.",
    )
    write_for_all(workdir.checkpoints, lambda: workdir.begin_training(config, spec))
    _announce(trainer, steps_done)
    batches = _batches(config, prepared.mixture, mesh, steps_done)

    with contextlib.ExitStack() as stack:
        should_stop = stack.enter_context(stop_requests())
        writer = stack.enter_context(CheckpointWriter(workdir.checkpoints, spec, frozen))
        hooks = loop.Hooks(functools.partial(resuming.save, writer, config.train), should_stop)
        hooks.statistics = trainer.statistics
        hooks.guessing_nll = math.log(trainer.model.vocab_size)
        if valid:
            hooks.validate = lambda weights: valid.validate(Translator(spec, weights, mesh))
            hooks.ranked_by = valid.ranked_by
        if is_leader():
            peak = _peak_tokens_per_second(trainer, layout)
            metrics = stack.enter_context(
                MetricsLog(workdir.path, steps_done, config.train.steps, peak)
            )
            hooks.report = functools.partial(_report, metrics, callbacks)
            hooks.after_step.append(lambda step, state: metrics.advance())
        if profiled and is_leader():
            profiler = stack.enter_context(Profiler(workdir.path / "tensorboard", profiled))
            profiler.after_step(steps_done, state)
            hooks.after_step.append(profiler.after_step)
        step, best = loop.train(trainer, state, best, batches, hooks)

    if best.out_of_patience(step, config.train):
        log.info("Stopped early at step %d: no validation has beaten step %d.", step, best.step)
    elif step < config.train.steps:
        raise Interrupted(f"Stopped and saved at step {step}. The same command goes on from there.")
    return best, metrics.last_line if is_leader() else {}


def _trainer(
    setup: RunSetup, workdir: Workdir, prepared: Prepared, mesh: Mesh, first: StoredWeights | None
) -> tuple[Trainer, Frozen | None]:
    """Returns the trainer and the frozen weights, which a new run first writes to its folder."""
    config, spec, folder = setup.config, prepared.spec, workdir.checkpoints
    model, length = spec.settings.model, prepared.layout.longest
    make = functools.partial(Trainer, model, config.train, mesh, config.seed, length, spec)
    freezes = bool(config.train.frozen_patterns or config.train.lora_rank)
    if saved_steps(folder):
        frozen = read_frozen(folder, needed=freezes)
        shapes = {name: weight.shape for name, weight in frozen.weights.items()} if frozen else {}
        return make(parts=frozen and Partition(dict(frozen.trained), shapes)), frozen
    trainer = make(parts=setup.partition(model))
    trained = trainer.partition.trained
    write_for_all(
        folder if freezes else workdir.path,
        lambda: write_frozen(folder, trainer.initial_frozen(first), trained),
    )
    return trainer, read_frozen(folder, needed=True) if freezes else None


def _report(
    metrics_log: MetricsLog, callbacks: Sequence[Callback], step: int, metrics: loop.Metrics
) -> None:
    logged = metrics_log.write(step, metrics)
    for callback in callbacks:
        callback(step, dict(logged))


def _announce(trainer: Trainer, steps_done: int) -> None:
    config, mesh = trainer.config, trainer.mesh
    log.info(
        "%s parameters, in %s with %s attention, on %d x %s (%s)",
        f"{count_parameters(trainer.model):,}",
        trainer.model.dtype,
        trainer.attention,
        mesh.size,
        mesh.devices.flat[0].device_kind,
        ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items()),
    )
    if trainer.partition.frozen:
        trained = sum(map(math.prod, trainer.partition.trained.values()))
        log.info("Training %s, and keeping the others frozen.", f"{trained:,} parameters")
    if steps_done == config.steps:
        log.info("There is nothing left to train. A larger train.steps continues the run.")


def _peak_tokens_per_second(trainer: Trainer, layout: RowLayout) -> float | None:
    # How much of the backward pass frozen weights spare is up to the compiler.
    peak = None if trainer.partition.frozen else peak_flops(trainer.mesh)
    per_row = flops_per_row(trainer.model, layout.source_length, layout.target_length)
    return peak and peak / per_row * layout.target_length


def _batches(config: Config, mixture: Mixture, mesh: Mesh, steps_done: int) -> Iterator[Batch]:
    real = config.train.batch_tokens // mixture.layout.longest
    rows = filled_rows(real, mesh, config.train.micro_batches)
    if rows > real:
        waste = f"{1 - real / rows:.0%}"
        log.info("Filling each batch of %d rows up to %d wastes %s of the work.", real, rows, waste)
    own = local_rows(rows, mesh)
    local = pipeline.batches(
        mixture, rows=real, seed=config.seed, steps_done=steps_done, local_rows=own
    )
    return (put_rows(batch, mesh, rows, own.start) for batch in local)
