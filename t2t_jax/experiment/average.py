"""Makes a model folder from a run's last checkpoints."""

import logging

from etils import epath

from t2t_jax.errors import require
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.storage.averaging import average_weights, periodic_steps
from t2t_jax.storage.checkpoints import saved_steps
from t2t_jax.storage.model_folder import Description, save_model

log = logging.getLogger(__name__)


def last_steps(workdir: Workdir, count: int) -> list[int]:
    require(count >= 1, f"--last is {count}; it must be at least 1.")
    every = workdir.read_config().train.checkpoint_every
    steps = periodic_steps(saved_steps(workdir.checkpoints), every)
    require(steps, f"{workdir.path} has no checkpoints yet. Train first.")
    require(
        count <= len(steps),
        f"--last is {count}, but {workdir.path} has {len(steps)} checkpoint(s): steps "
        f"{', '.join(map(str, steps))}. Ask for fewer, or train with more train.keep_checkpoints.",
    )
    return steps[-count:]


def average(workdir: Workdir, count: int, output: epath.Path) -> None:
    steps = last_steps(workdir, count)
    require(
        not output.exists() or (output.is_dir() and not any(output.iterdir())),
        f"{output} exists already. Name a new or empty folder.",
    )
    weights = average_weights(workdir.checkpoints, steps)
    save_model(output, Description.load(workdir.checkpoints), weights)
    log.info("Wrote %s", output)
