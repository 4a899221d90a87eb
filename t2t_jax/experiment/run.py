"""Wires the data, the step, the checkpoints and the log into one resumable run."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Sequence

import jax
from jax.sharding import Mesh

from t2t_jax.data.rows import Batch, RowLayout
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.held_out import HeldOut
from t2t_jax.experiment.preparation import prepare, read_prepared
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.inference import Translator
from t2t_jax.model.weights import weight_shapes
from t2t_jax.parallel.mesh import make_mesh
from t2t_jax.parallel.processes import is_leader, on_leader, stop_requests
from t2t_jax.parallel.sharding import filled_rows, own_rows, put_rows
from t2t_jax.errors import Interrupted, require
from t2t_jax.storage import checkpoints
from t2t_jax.storage.averaging import average_weights, periodic_steps
from t2t_jax.storage.model_folder import Description, load_model, save_model
from t2t_jax.training import loop
from t2t_jax.training.best import Best
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.metrics_log import MetricsLog
from t2t_jax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)


def run(config: Config, workdir: Workdir) -> str:
    """Prepares, trains or resumes, and writes the model. Returns the report of its test."""
    mesh = make_mesh(config.mesh)
    valid, test = (HeldOut(config, n) if n else None for n in (config.data.valid, config.data.test))
    require(
        valid or not (config.train.final_weights == "best" or config.train.patience),
        'train.patience and train.final_weights="best" need a validation set. Name data.valid.',
    )
    with workdir.locked() if is_leader() else contextlib.nullcontext():
        on_leader(lambda: prepare(config, workdir))
        description, layout = read_prepared(config, workdir)
        best = _train(config, workdir, description, layout, mesh, valid)
        on_leader(lambda: _write_model(config.train, workdir, description, best))
    final = test or valid
    return final.report(Translator(*load_model(workdir.model), mesh)) if final else ""


def _train(
    config: Config,
    workdir: Workdir,
    description: Description,
    layout: RowLayout,
    mesh: Mesh,
    valid: HeldOut | None,
) -> Best:
    trainer = Trainer(description.settings.model, config.train, mesh, config.seed)
    state, best = _resume(trainer, workdir)
    on_leader(lambda: (workdir.write_config(config), description.save(workdir.checkpoints)))
    steps_done = int(state.step)
    _announce(trainer, steps_done)
    batches = _batches(config, workdir, layout, mesh, steps_done)

    with contextlib.ExitStack() as stack:
        should_stop = stack.enter_context(stop_requests())
        writer = stack.enter_context(checkpoints.CheckpointWriter(workdir.checkpoints, description))

        def save(step: int, state: TrainState, best: Best) -> None:
            keep = functools.partial(_steps_to_keep, config.train, best)
            notes = {"best": dataclasses.asdict(best)}
            writer.save(step, state.weights, state._replace(weights={}), notes, keep)

        hooks = loop.Hooks(
            save=save,
            validate=valid
            and (lambda weights: valid.validate(Translator(description, weights, mesh))),
            should_stop=should_stop,
        )
        if is_leader():
            metrics = stack.enter_context(MetricsLog(workdir.path, steps_done, config.train.steps))
            hooks = dataclasses.replace(hooks, report=metrics.write, after_step=metrics.advance)
        step, best = loop.train(trainer, state, best, batches, hooks)

    if best.out_of_patience(step, config.train):
        log.info("Stopped early at step %d: no validation has beaten step %d.", step, best.step)
    elif step < config.train.steps:
        raise Interrupted(f"Stopped and saved at step {step}. The same command goes on from there.")
    return best


def _resume(trainer: Trainer, workdir: Workdir) -> tuple[TrainState, Best]:
    if not (steps := checkpoints.saved_steps(workdir.checkpoints)):
        return trainer.initial_state(), Best()
    abstract = trainer.abstract_state
    weights, rest, notes = checkpoints.restore(
        workdir.checkpoints, steps[-1], abstract.weights, abstract._replace(weights={})
    )
    log.info("Resuming from step %d", steps[-1])
    return rest._replace(weights=weights), Best(**notes["best"])


def _announce(trainer: Trainer, steps_done: int) -> None:
    config = trainer.config
    log.info(
        "%s parameters, computing in %s on %d x %s (%s)",
        f"{sum(map(math.prod, weight_shapes(trainer.model).values())):,}",
        trainer.model.compute_dtype,
        trainer.mesh.size,
        jax.devices()[0].device_kind,
        ", ".join(f"{axis} {size}" for axis, size in trainer.mesh.shape.items()),
    )
    if steps_done >= config.steps:
        log.info("There is nothing left to train. A larger train.steps trains on.")
    elif config.schedule != "inverse_sqrt" and config.steps > (config.decay_steps or 0):
        log.warning(
            "The learning rate is 0 after step %d. Raise train.decay_steps.", config.decay_steps
        )


def _batches(
    config: Config, workdir: Workdir, layout: RowLayout, mesh: Mesh, steps_done: int
) -> Iterator[Batch]:
    from t2t_jax.data import pipeline  # TensorFlow takes seconds to import

    real = layout.rows_in(config.train.batch_tokens)
    rows = filled_rows(real, mesh, config.train.micro_batches)
    if rows > real:
        log.info("Filling each batch of %d rows up to %d: %.0f%% of the work is wasted.",
                 real, rows, 100 * (1 - real / rows))  # fmt: skip
    own = own_rows(rows, mesh)
    local = pipeline.batches(
        workdir.prepared, layout, rows=real, seed=config.seed, steps_done=steps_done, own_rows=own
    )
    return (put_rows(batch, mesh, rows, own.start) for batch in local)


def _steps_to_keep(config: TrainConfig, best: Best, steps: Sequence[int]) -> set[int]:
    return {
        best.step,
        *periodic_steps(steps, config.checkpoint_every)[-config.checkpoints_to_keep :],
    }


def _write_model(
    config: TrainConfig, workdir: Workdir, description: Description, best: Best
) -> None:
    steps = periodic_steps(checkpoints.saved_steps(workdir.checkpoints), config.checkpoint_every)
    chosen = {
        "last": steps[-1:],
        "best": [best.step or steps[-1]],
        "average": steps[-config.average_last :],
    }[config.final_weights]
    save_model(workdir.model, description, average_weights(workdir.checkpoints, chosen))
    log.info("Wrote %s", workdir.model)
