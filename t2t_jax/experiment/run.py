"""A run from end to end: it prepares the data, trains or resumes, writes the model and tests it."""

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

from jax.sharding import Mesh

from t2t_jax.compatibility import Capability
from t2t_jax.data.printable import printable
from t2t_jax.errors import require
from t2t_jax.experiment.config import Config, ConfigSource, load_config
from t2t_jax.experiment.held_out import HeldOutSets
from t2t_jax.experiment.preparation import prepare, read_prepared
from t2t_jax.experiment.results import run_results
from t2t_jax.experiment.setup import set_up_run
from t2t_jax.experiment.training import Callback, run_training
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.files import bucket_settings, write_json
from t2t_jax.inference import Translator
from t2t_jax.model.factory import AllowImport
from t2t_jax.model.support import supports
from t2t_jax.parallel.chips import chip_of
from t2t_jax.parallel.mesh import make_mesh
from t2t_jax.parallel.processes import on_leader
from t2t_jax.parallel.sharding import require_even_split
from t2t_jax.parallel.shared_folder import write_for_all
from t2t_jax.storage.averaging import average_weights
from t2t_jax.storage.checkpoints import saved_steps
from t2t_jax.storage.model_folder import ModelSpec, read_model, save_model
from t2t_jax.training.best import Best
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.kernels import choose_kernel

log = logging.getLogger(__name__)


@bucket_settings()
def train(
    config: ConfigSource,
    workdir: str | os.PathLike[str],
    callbacks: Iterable[Callback] = (),
    *,
    overrides: Mapping[str, Any] | None = None,
    allow_import: AllowImport = None,
    profile: range | None = None,
) -> dict[str, Any]:
    """Does all that `t2t-jax train` does. The same call again resumes from the last checkpoint.

    Args:
        config: A ConfigDict, or the name of a preset or a config file. It is not changed.
        workdir: The folder that keeps the run.
        callbacks: Functions of `(step, metrics)`, which process 0 calls with each logged line.
        overrides: Values for dotted keys, such as `{"train.steps": 500}`.
        allow_import: The module of the `model.factory` that `train.init_from` was trained with.
        profile: The steps of which to capture a trace, such as `range(10, 13)`.

    Returns:
        The figures of the work folder's results.json and, as "report", a text that shows a few
        translations and their scores.

    Raises:
        UserError: If the config or the data is wrong.
        Interrupted: If Ctrl-C or SIGTERM has stopped the run, which has saved a checkpoint.

    Example:
        results = t2t_jax.train("demo", "runs/demo", [lambda step, metrics: print(metrics["loss"])])
    """
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [None]
    require(
        all(map(callable, callbacks)), "callbacks must be a list of functions of (step, metrics)."
    )
    folder = Workdir(workdir)
    setup = set_up_run(load_config(config, overrides), folder, overrides or (), allow_import)
    settled, mesh = setup.config, make_mesh(setup.config.mesh)
    _require_trainable(settled, mesh)
    with contextlib.ExitStack() as stack:
        on_leader(lambda: stack.enter_context(folder.locked()))
        write_for_all(folder.prepared, lambda: prepare(setup, folder))
        prepared = read_prepared(setup, folder)
        valid, test = HeldOutSets(settled, "valid"), HeldOutSets(settled, "test")

        best, last = run_training(setup, folder, prepared, mesh, valid, callbacks, profile)
        spec = prepared.spec
        write_for_all(folder.model, lambda: _write_model(settled.train, folder, spec, best))

        figures: dict[str, Any] = {}
        report = ""
        if final := test or valid:
            _, weights = read_model(folder.model, settled.model.factory)
            figures, report = final.report(Translator(spec, weights, mesh))
        results = run_results(folder, settled, spec.settings.model, last, figures if test else {})
        on_leader(lambda: write_json(folder.results, results))
    return results | {"report": printable(report)}


def _require_trainable(config: Config, mesh: Mesh) -> None:
    """Refuses before the corpus is prepared what would fail only after."""
    model = config.model
    require_even_split(mesh.shape, model.d_model, model.d_ff, model.num_heads)
    choose_kernel(config.train.attention, model, chip_of(mesh), row_length=0)
    stepwise, cached = (supports(model, x) for x in (Capability.STEPWISE, Capability.CACHE))
    if stepwise and not cached:
        log.info(
            "Search will run your whole decoder for each token. If it can decode from the cache, "
            'which is much faster, give your model `supports = ("cache",)`.'
        )


def _write_model(config: TrainConfig, workdir: Workdir, spec: ModelSpec, best: Best) -> None:
    steps = saved_steps(workdir.checkpoints)
    chosen = {
        "last": steps[-1:],
        "best": [best.step],
        "average": config.averaged_steps(steps),
    }[config.final_weights]
    require(
        chosen[0] in steps,
        "No checkpoint is known as the best. Train further, or set train.final_weights=last.",
    )
    weights = average_weights(workdir.checkpoints, chosen, spec.settings.model.factory)
    save_model(workdir.model, spec, weights)
    log.info("Wrote %s", workdir.model)
