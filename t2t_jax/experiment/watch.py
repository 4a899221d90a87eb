"""An evaluation job that follows a training run, and scores each checkpoint once."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from typing import Any

from tensorboardX import SummaryWriter

from t2t_jax.errors import require
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.files import write_lines
from t2t_jax.inference import Translator
from t2t_jax.inference.evaluation import Evaluation
from t2t_jax.storage.checkpoints import DamagedCheckpointError, read_weights, saved_steps
from t2t_jax.storage.model_folder import Description

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0


def watch(
    workdir: Workdir, evaluation: Evaluation, idle_minutes: float | None = None
) -> Iterator[dict[str, Any]]:
    """Yields the results of each new checkpoint, until training has ended and none is left."""
    # Another test set or other settings are another job, with a folder of its own.
    name = hashlib.sha256(repr(evaluation).encode()).hexdigest()[:8]
    folder = workdir.path / "evaluation" / name
    results_file = folder / "results.jsonl"
    lines = results_file.read_text().splitlines() if results_file.exists() else []
    seen = {json.loads(line)["step"] for line in lines}
    log.info("Watching %s. Results go to %s", workdir.checkpoints, folder)

    for step in _new_steps(workdir, seen, idle_minutes):
        try:
            weights = read_weights(workdir.checkpoints, step)
        except DamagedCheckpointError as error:
            log.warning("Skipping step %d, which may just have been pruned. %s", step, error)
            continue
        translator = Translator(Description.load(workdir.checkpoints), weights)
        translations, figures = evaluation.of_model(translator)
        write_lines(folder / f"step-{step}.txt", translations)
        with SummaryWriter(
            str(workdir.path / "tensorboard" / f"evaluation-{name}"), filename_suffix=f".{step}"
        ) as events:
            for key, value in figures.items():
                if isinstance(value, float):
                    events.add_scalar(f"evaluation/{key}", value, step)
        # Last, so that a step counts as scored only once all of it is written.
        lines.append(json.dumps({"step": step} | figures))
        write_lines(results_file, lines)
        yield {"step": step} | figures


def _new_steps(workdir: Workdir, seen: set[int], idle_minutes: float | None) -> Iterator[int]:
    idle_since = time.monotonic()
    while True:
        ended = workdir.results.exists()  # asked first, so that no last checkpoint slips past
        if waiting := [step for step in saved_steps(workdir.checkpoints) if step not in seen]:
            seen.add(waiting[0])
            yield waiting[0]
            idle_since = time.monotonic()
        elif ended:
            return
        else:
            require(
                not (workdir.path / "model.safetensors").exists(), "--watch needs a work folder."
            )
            require(
                idle_minutes is None or time.monotonic() - idle_since < 60 * idle_minutes,
                f"No new checkpoint has come for {idle_minutes} minutes. Is training running?",
            )
            time.sleep(POLL_SECONDS)
