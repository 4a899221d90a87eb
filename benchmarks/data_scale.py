"""Times preparation and the input pipeline at a tenth of WMT14's size, and at its full size.

    python benchmarks/data_scale.py SCRATCH_FOLDER CORPUS...

Each pair is made by joining two of the given English-German pairs, so that nearly all are distinct.
"""

import itertools
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from etils import epath

from t2t_jax.data.corpus import open_corpus
from t2t_jax.data.prepare import prepared_layout

SIZES = (450_000, 4_500_000)


def write_corpus(stem: Path, pairs: list[tuple[str, str]], size: int) -> None:
    generator = random.Random(0)
    with open(f"{stem}.en", "w") as english, open(f"{stem}.de", "w") as german:
        for _ in range(size):
            first, second = generator.choices(pairs, k=2)
            english.write(f"{first[0]} {second[0]}\n")
            german.write(f"{first[1]} {second[1]}\n")


def time_preparation(stem: Path) -> float:
    command = [sys.executable, "-m", "t2t_jax", "prepare", "--config", "wmt14_ende_base"]
    data = [f"--config.data.train={stem}", "--config.data.valid=", "--config.data.test="]
    start = time.perf_counter()
    process = subprocess.Popen([*command, *data, "--workdir", f"{stem}-run"])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("Preparation failed.")
    print(f"{stem.name} pairs: {seconds:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB at most")
    return seconds


def time_pipeline(folder: epath.Path) -> None:
    from t2t_jax.data import pipeline

    layout = prepared_layout(folder)
    for step in (0, 250_000):
        start = time.perf_counter()
        batches = pipeline.batches(
            folder, layout, rows=25_000 // layout.longest, seed=0, steps_done=step
        )
        next(batches)
        first = time.perf_counter()
        tokens = sum((batch.target_segments > 0).sum() for batch in itertools.islice(batches, 3000))
        speed = tokens / (time.perf_counter() - first) / 1e6
        print(
            f"From step {step}: first batch in {first - start:.1f} s, {speed:.1f}M target tokens/s"
        )


def main(scratch: Path, corpora: list[str]) -> None:
    scratch.mkdir(parents=True)
    pairs = [pair for name in corpora for pair in open_corpus(name, ("en", "de")).read()]
    for size in SIZES:
        write_corpus(scratch / str(size), pairs, size)
    small, large = (time_preparation(scratch / str(size)) for size in SIZES)
    print(f"Ten times the pairs take {large / small:.1f} times as long.")
    time_pipeline(epath.Path(scratch / f"{SIZES[-1]}-run" / "prepared"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
