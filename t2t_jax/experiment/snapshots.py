"""Models from a run's checkpoints: a chosen one, or the average of the last."""

import logging

from etils import epath

from t2t_jax.errors import require
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.files import filling
from t2t_jax.model.factory import AllowImport
from t2t_jax.storage.averaging import average_weights
from t2t_jax.storage.checkpoints import saved_steps
from t2t_jax.storage.lazy_weights import StoredWeights
from t2t_jax.storage.model_folder import ModelSpec, save_model

log = logging.getLogger(__name__)


def last_steps(workdir: Workdir, count: int) -> list[int]:
    require(count >= 1, f"--last is {count}; it must be at least 1.")
    steps = workdir.read_config().train.scheduled_steps(saved_steps(workdir.checkpoints))
    require(steps, f"{workdir.path} has no checkpoints yet. Train first.")
    require(
        count <= len(steps),
        f"--last is {count}, but {workdir.path} has {len(steps)} checkpoint(s): steps "
        f"{', '.join(map(str, steps))}. Ask for fewer, or train with more train.keep_checkpoints.",
    )
    return steps[-count:]


def snapshot(
    workdir: Workdir, step: int | None, count: int | None, allow_import: AllowImport = None
) -> tuple[ModelSpec, StoredWeights]:
    """Returns the checkpoint of `step`, or else the mean of the last `count`."""
    if step is None:
        steps = last_steps(workdir, 1 if count is None else count)
    else:
        steps, saved = [step], saved_steps(workdir.checkpoints)
        require(step in saved, f"{workdir.path} has no checkpoint {step}. It has {saved}.")
    spec = ModelSpec.load(workdir.checkpoints, allow_import)
    return spec, average_weights(workdir.checkpoints, steps, allow_import)


def average(
    workdir: Workdir, count: int, output: epath.Path, allow_import: AllowImport = None
) -> None:
    model = snapshot(workdir, None, count, allow_import)
    with filling(output) as folder:
        save_model(folder, *model)
    log.info("Wrote %s", output)
