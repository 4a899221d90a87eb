"""An evaluation job that follows a training run, and scores each checkpoint once."""

import dataclasses
import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from t2t_jax.errors import require
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.files import write_lines
from t2t_jax.inference import Translator
from t2t_jax.inference.evaluation import Evaluation
from t2t_jax.model.factory import AllowImport
from t2t_jax.storage.checkpoints import DamagedCheckpointError, read_weights, saved_steps
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.training.events import event_writer

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0


def watch(
    workdir: Workdir,
    evaluation: Evaluation,
    idle_minutes: float | None = None,
    allow_import: AllowImport = None,
) -> Iterator[dict[str, Any]]:
    """Yields the results of each new checkpoint, until training has ended and none is left."""
    log.info("Watching %s", workdir.checkpoints)
    _wait(workdir.config_file.exists, idle_minutes)
    data = workdir.read_config().data
    evaluation = dataclasses.replace(evaluation, tfds_dir=evaluation.tfds_dir or data.tfds_dir)
    # Other sentences or other settings are another job, with a folder of its own.
    settings = {k: x for k, x in dataclasses.asdict(evaluation).items() if x or k != "metrics"}
    job = evaluation.read(data.source_lang, data.target_lang)[0], settings
    name = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:8]
    folder = workdir.path / "evaluation" / name
    results_file = folder / "results.jsonl"
    lines = results_file.read_text().splitlines() if results_file.exists() else []
    lines = [line for line in lines if line.strip()]
    seen = {json.loads(line)["step"] for line in lines}
    log.info("Results go to %s", folder)

    spec = None
    for step in _new_steps(workdir, seen, idle_minutes):
        try:
            weights = read_weights(workdir.checkpoints, step, allow_import)
        except DamagedCheckpointError as error:
            log.warning("Skipping step %d, which may just have been pruned. %s", step, error)
            continue
        spec = spec or ModelSpec.load(workdir.checkpoints, allow_import)  # to compile only once
        translator = Translator(spec, weights)
        figures = evaluation.of_model(translator, str(folder / f"step-{step}.txt"))
        events = workdir.path / "tensorboard" / f"evaluation-{name}"
        with event_writer(events, suffix=f".{step}") as write:
            write(step, {f"evaluation/{k}": x for k, x in figures.items() if isinstance(x, float)})
        # Last, so that a step counts as scored only once all of it is written.
        lines.append(json.dumps({"step": step} | figures))
        write_lines(results_file, lines)
        yield {"step": step} | figures


def _new_steps(workdir: Workdir, seen: set[int], idle_minutes: float | None) -> Iterator[int]:
    def unseen() -> list[int]:
        return [step for step in saved_steps(workdir.checkpoints) if step not in seen]

    while True:
        _wait(lambda: workdir.results.exists() or bool(unseen()), idle_minutes)
        if not (steps := unseen()):
            return
        seen.add(steps[0])
        yield steps[0]


def _wait(condition: Callable[[], bool], minutes: float | None) -> None:
    start = time.monotonic()
    while not condition():
        require(
            minutes is None or time.monotonic() - start < 60 * minutes,
            f"No new checkpoint has come for {minutes} minutes. Is training running?",
        )
        time.sleep(POLL_SECONDS)
