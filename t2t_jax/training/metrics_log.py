"""Where a run's figures go: metrics.jsonl, TensorBoard, and the terminal."""

import contextlib
import json
import logging
import math
from typing import Any

from etils import epath
from tqdm import tqdm

from t2t_jax.errors import require
from t2t_jax.training.events import event_writer
from t2t_jax.training.log_file import open_log

log = logging.getLogger(__name__)


def read_metrics(path: epath.Path) -> list[dict[str, Any]]:
    """Reads a metrics.jsonl, skipping blank lines and a last one that a kill has cut short."""
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    records = []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if isinstance(record, dict) and isinstance(record.get("step"), int):
            records.append(record)
        else:
            require(
                not line.strip() or number == len(lines),
                f"Line {number} of {path} is not the JSON of a step. Mend or delete that line.",
            )
    return records


def _line(record: dict[str, Any]) -> bytes:
    return f"{json.dumps(record)}\n".encode()


class MetricsLog(contextlib.AbstractContextManager["MetricsLog"]):
    """Continues the log after `steps_done`. Later lines are dropped: those steps run again."""

    def __init__(
        self,
        workdir: epath.Path,
        steps_done: int,
        steps: int,
        peak_tokens_per_second: float | None = None,
    ) -> None:
        self._peak = peak_tokens_per_second
        path = workdir / "metrics.jsonl"
        kept = [record for record in read_metrics(path) if record["step"] <= steps_done]
        self.last_line = kept[-1] if kept else {}
        self._earlier_seconds = self.last_line.get("seconds", 0)
        self._open = contextlib.ExitStack()
        self._file = self._open.enter_context(open_log(path, b"".join(map(_line, kept))))
        self._write_events = self._open.enter_context(
            event_writer(workdir / "tensorboard", purge_step=steps_done + 1)
        )
        self._bar = tqdm(
            desc="Training", initial=steps_done, total=steps, unit="step", disable=None, smoothing=0
        )
        self._steps, self._first_step = steps, steps_done

    def advance(self) -> None:
        self._bar.update()

    def write(self, step: int, metrics: dict[str, float]) -> dict[str, float]:
        """Logs a step's metrics, and returns them as they were logged."""
        metrics = metrics | {"seconds": self._earlier_seconds + metrics["seconds"]}
        if self._peak:
            metrics["mfu"] = metrics["tokens_per_second"] / self._peak
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self.last_line = {"step": step} | dict.fromkeys(metrics) | finite
        self._file.append(_line(self.last_line))
        self._write_events(step, finite)
        self._show(step, metrics)
        return metrics

    def _show(self, step: int, metrics: dict[str, float]) -> None:
        speed = f"loss {metrics['loss']:.3f}, {metrics['tokens_per_second']:,.0f} tokens/s"
        if "mfu" in metrics:
            speed += f", MFU {metrics['mfu']:.1%}"
        if "mean_depth" in metrics:
            speed += f", mean depth {metrics['mean_depth']:.2f}"
        if self._bar.disable:
            seconds = metrics["seconds"] - self._earlier_seconds
            left = seconds / (step - self._first_step) * (self._steps - step)
            log.info(
                "Step %d of %d: %s, %s left", step, self._steps, speed, tqdm.format_interval(left)
            )
        else:
            self._bar.set_postfix_str(speed)
        if "valid_bleu" in metrics:
            scores = {k.removeprefix("valid_"): x for k, x in metrics.items() if "valid_" in k}
            bleu, perplexity = scores.pop("bleu"), scores.pop("perplexity")
            own = "".join(f", {k} {x:.4g}" for k, x in scores.items() if "/" not in k)
            for key, score in scores.items():
                if key.startswith("bleu/"):
                    own += f"\n  BLEU {score:6.2f}  {key.removeprefix('bleu/')}"
            form = "Step %d: validation BLEU %.2f (greedy), perplexity %.2f%s"
            log.info(form, step, bleu, perplexity, own)

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
        if self.last_line.get("step", 0) > self._first_step:
            share = 100 * self.last_line["outside_steps"]
            log.info("%.1f%% of the loop's time went to validating, saving and waiting.", share)
        self._open.close()
