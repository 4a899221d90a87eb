"""Wires the data, the step, the checkpoints and the log into one resumable run."""

import contextlib
import functools
import logging
from collections.abc import Collection, Iterator
from typing import Any

from jax.sharding import Mesh

from t2t_jax.data import pipeline
from t2t_jax.data.printable import printable
from t2t_jax.data.rows import Batch, RowLayout
from t2t_jax.errors import Interrupted, require
from t2t_jax.experiment import resuming
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.held_out import HeldOut
from t2t_jax.experiment.preparation import prepare, read_prepared
from t2t_jax.experiment.results import write_results
from t2t_jax.experiment.setup import RunSetup, set_up_run
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.inference import Translator
from t2t_jax.model.weights import count_parameters
from t2t_jax.parallel.chips import chip_of
from t2t_jax.parallel.mesh import make_mesh
from t2t_jax.parallel.processes import is_leader, on_leader, stop_requests
from t2t_jax.parallel.sharding import filled_rows, own_rows, put_rows, require_even_split
from t2t_jax.parallel.shared_folder import write_for_all
from t2t_jax.storage.averaging import average_weights, periodic_steps
from t2t_jax.storage.checkpoints import CheckpointWriter, saved_steps
from t2t_jax.storage.model_folder import ModelSpec, read_model, save_model
from t2t_jax.training import loop
from t2t_jax.training.best import Best
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.flops import flops_per_row, peak_flops
from t2t_jax.training.kernels import choose_kernel
from t2t_jax.training.metrics_log import MetricsLog
from t2t_jax.training.profiling import Profiler
from t2t_jax.training.step import Trainer

log = logging.getLogger(__name__)


def run(
    config: Config, workdir: Workdir, profiled: range | None = None, flags: Collection[str] = ()
) -> str:
    """Prepares, trains or resumes, and writes the model. Returns the report of its test."""
    setup = set_up_run(config, workdir, flags)
    config, mesh = setup.config, make_mesh(config.mesh)
    _require_trainable(config, mesh)
    with contextlib.ExitStack() as stack:
        on_leader(lambda: stack.enter_context(workdir.locked()))
        write_for_all(workdir.prepared, lambda: prepare(setup, workdir))
        spec, layout = read_prepared(setup, workdir)
        valid = HeldOut(config, config.data.valid) if config.data.valid else None
        test = HeldOut(config, config.data.test) if config.data.test else None

        best, last = _train(setup, workdir, spec, layout, mesh, valid, profiled)
        write_for_all(workdir.model, lambda: _write_model(config.train, workdir, spec, best))

        scores, report = None, ""
        if final := test or valid:
            scores, report = final.report(Translator(*read_model(workdir.model), mesh))
        model = spec.settings.model
        on_leader(lambda: write_results(workdir, config, model, last, scores if test else None))
    return printable(report)


def _require_trainable(config: Config, mesh: Mesh) -> None:
    """Refuses before the corpus is prepared what would fail only after."""
    model, train = config.model, config.train
    require_even_split(mesh.shape, model.d_model, model.d_ff, model.num_heads)
    choose_kernel(train.attention, model, chip_of(mesh), row_length=0)
    require(
        config.data.valid or not (train.final_weights == "best" or train.patience),
        'train.patience and train.final_weights="best" need a validation set. Name data.valid.',
    )


def _train(
    setup: RunSetup,
    workdir: Workdir,
    spec: ModelSpec,
    layout: RowLayout,
    mesh: Mesh,
    valid: HeldOut | None,
    profiled: range | None,
) -> tuple[Best, dict[str, Any]]:
    """Returns the best validation and, in process 0, the last line of the log."""
    config = setup.config
    model = spec.settings.model
    trainer = Trainer(model, config.train, mesh, config.seed, layout.longest, spec)
    state, best = resuming.resume(trainer, workdir.checkpoints, setup.weights)
    if valid and valid.fingerprint != best.measure:
        best = Best(measure=valid.fingerprint)
    steps_done = int(state.step)
    require(
        steps_done <= config.train.steps,
        f"train.steps is {config.train.steps}, but {workdir.path} is at step {steps_done}. "
        f"Set it to {steps_done} to end the run there, or to more.",
    )
    require(
        not profiled or steps_done < profiled.start <= config.train.steps,
        f"--profile must start at a step from {steps_done + 1} to {config.train.steps}.",
    )
    write_for_all(workdir.checkpoints, lambda: workdir.begin_training(config, spec))
    _announce(trainer, steps_done)
    batches = _batches(config, workdir, layout, mesh, steps_done)

    with contextlib.ExitStack() as stack:
        should_stop = stack.enter_context(stop_requests())
        writer = stack.enter_context(CheckpointWriter(workdir.checkpoints, spec))
        hooks = loop.Hooks(functools.partial(resuming.save, writer, config.train), should_stop)
        if valid:
            hooks.validate = lambda weights: valid.validate(Translator(spec, weights, mesh))
        if is_leader():
            peak = _peak_tokens_per_second(trainer, layout)
            metrics = stack.enter_context(
                MetricsLog(workdir.path, steps_done, config.train.steps, peak)
            )
            hooks.report = metrics.write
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
    if steps_done == config.steps:
        log.info("There is nothing left to train. A larger train.steps continues the run.")
    elif config.schedule != "inverse_sqrt" and config.steps > (config.decay_steps or 0):
        log.warning(
            "The learning rate is 0 after step %d. Raise train.decay_steps.", config.decay_steps
        )


def _peak_tokens_per_second(trainer: Trainer, layout: RowLayout) -> float | None:
    peak = peak_flops(trainer.mesh)
    per_row = flops_per_row(trainer.model, layout.source_length, layout.target_length)
    return peak and peak / per_row * layout.target_length


def _batches(
    config: Config, workdir: Workdir, layout: RowLayout, mesh: Mesh, steps_done: int
) -> Iterator[Batch]:
    real = config.train.batch_tokens // layout.longest
    rows = filled_rows(real, mesh, config.train.micro_batches)
    if rows > real:
        waste = f"{1 - real / rows:.0%}"
        log.info("Filling each batch of %d rows up to %d wastes %s of the work.", real, rows, waste)
    own = own_rows(rows, mesh)
    local = pipeline.batches(
        workdir.prepared, layout, rows=real, seed=config.seed, steps_done=steps_done, own_rows=own
    )
    return (put_rows(batch, mesh, rows, own.start) for batch in local)


def _write_model(config: TrainConfig, workdir: Workdir, spec: ModelSpec, best: Best) -> None:
    steps = saved_steps(workdir.checkpoints)
    chosen = {
        "last": steps[-1:],
        "best": [best.step],
        "average": periodic_steps(steps, config.checkpoint_every)[-config.average_last :],
    }[config.final_weights]
    require(
        chosen[0] in steps,
        "No checkpoint is known as the best. Train further, or set train.final_weights=last.",
    )
    save_model(workdir.model, spec, average_weights(workdir.checkpoints, chosen))
    log.info("Wrote %s", workdir.model)
