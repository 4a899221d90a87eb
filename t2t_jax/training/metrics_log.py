"""Where a run's figures go: metrics.jsonl, TensorBoard, and the terminal."""

import contextlib
import json
import logging
import math

from etils import epath
from tqdm import tqdm

from t2t_jax.files import is_remote, write_whole
from t2t_jax.training.events import event_writer

log = logging.getLogger(__name__)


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
        self._path = workdir / "metrics.jsonl"
        # What follows the last line end is a line that a kill tore.
        old = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        self._lines = [f"{line}\n" for line in old if json.loads(line)["step"] <= steps_done]
        self._earlier_seconds = json.loads(self._lines[-1]).get("seconds", 0) if self._lines else 0
        write_whole(self._path, "".join(self._lines).encode())
        self._open = contextlib.ExitStack()
        self._write_events = self._open.enter_context(
            event_writer(workdir / "tensorboard", purge_step=steps_done + 1)
        )
        self._bar = tqdm(
            desc="Training", initial=steps_done, total=steps, unit="step", disable=None, smoothing=0
        )
        self._steps, self._first_step = steps, steps_done

    def advance(self) -> None:
        self._bar.update()

    def write(self, step: int, metrics: dict[str, float]) -> None:
        metrics = metrics | {"seconds": self._earlier_seconds + metrics["seconds"]}
        if self._peak:
            metrics["mfu"] = metrics["tokens_per_second"] / self._peak
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._lines.append(json.dumps({"step": step} | dict.fromkeys(metrics) | finite) + "\n")
        if is_remote(self._path):  # a bucket cannot append
            write_whole(self._path, "".join(self._lines).encode())
        else:
            with self._path.open("a") as file:
                file.write(self._lines[-1])
        self._write_events(step, finite)
        self._show(step, metrics)

    def _show(self, step: int, metrics: dict[str, float]) -> None:
        speed = f"loss {metrics['loss']:.3f}, {metrics['tokens_per_second']:,.0f} tokens/s"
        if "mfu" in metrics:
            speed += f", MFU {metrics['mfu']:.1%}"
        if self._bar.disable:
            seconds = metrics["seconds"] - self._earlier_seconds
            left = seconds / (step - self._first_step) * (self._steps - step)
            log.info(
                "Step %d of %d: %s, %s left", step, self._steps, speed, tqdm.format_interval(left)
            )
        else:
            self._bar.set_postfix_str(speed)
        if "valid_bleu" in metrics:
            bleu, perplexity = metrics["valid_bleu"], metrics["valid_perplexity"]
            log.info(
                "Step %d: validation BLEU %.2f (greedy), perplexity %.2f", step, bleu, perplexity
            )

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
        self._open.close()
