"""Times the steps of a run in a slow and failing bucket, beside those of a local run.

python -m benchmarks.bucket
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.bucket import serve

WARM_UP = 100  # steps


def train(workdir: str, steps: int, environment: dict[str, str]) -> float:
    """Returns the seconds of the whole command, which saves once on the way and at the end."""
    settings = {"steps": steps, "checkpoint_every": steps // 2}
    flags = [f"--config.train.{key}={x}" for key, x in (settings | {"log_every": 10}).items()]
    command = [sys.executable, "-m", "t2t_jax", "train", "--config", "demo", "--workdir", workdir]
    start = time.perf_counter()
    subprocess.run(
        [*command, *flags, "--config.data.valid=", "--config.data.test="],
        env=os.environ | environment,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - start


def step_seconds(metrics: bytes) -> tuple[float, float]:
    """Returns the seconds from step to step, and the share of them in which no step ran."""
    lines = [line for line in map(json.loads, metrics.splitlines()) if line["step"] >= WARM_UP]
    first, last = lines[0], lines[-1]
    seconds = last["seconds"] - first["seconds"]
    outside = last["seconds"] * last["outside_steps"] - first["seconds"] * first["outside_steps"]
    return seconds / (last["step"] - first["step"]), outside / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder, serve(folder) as (bucket, environment):
            bucket.delay, bucket.failure_rate = 0.2, 0.05
            environment["XDG_CACHE_HOME"] = os.path.expanduser("~/.cache")
            whole = [train(f"{x}/run", options.steps, environment) for x in (folder, "gs://bucket")]
            local = step_seconds(Path(folder, "run/metrics.jsonl").read_bytes())
            remote = step_seconds(bucket.objects["run/metrics.jsonl"])
        ratios.append(remote[0] / local[0])
        print(
            f"A step: {1e3 * local[0]:.1f} ms local, {1e3 * remote[0]:.1f} ms in the bucket. "
            f"Outside the steps: {local[1]:.1%} and {remote[1]:.1%}. "
            f"The command: {whole[0]:.0f} s and {whole[1]:.0f} s. "
            f"{bucket.failures} requests failed.",
            flush=True,
        )
    print(f"Steps in the bucket take {statistics.median(ratios):.3f} times as long.")


if __name__ == "__main__":
    main()
