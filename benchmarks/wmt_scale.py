"""Measures how TFDS's build of WMT14 English-French grows, and extrapolates.

    python -m benchmarks.wmt_scale SCRATCH_FOLDER CORPUS...

Each pair joins two of the given English-German pairs, and German stands in for French. Memory is
the peak resident size of a process, and disk is sampled while it runs. It needs Linux.
`data_scale.py` measures the preparation that follows.
"""

import contextlib
import multiprocessing
import random
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np

from t2t_jax.data.corpora.corpus import open_corpus
from tests.support import wmt_archives

SIZES = (100_000, 200_000, 400_000)
# The training split, by TFDS's dataset_info.json.
REAL_PAIRS, REAL_BYTES = 40_836_876, 15_723_239_773
# Roughly the real archives' shares of the pairs. The last is the Giga corpus, with 22.5 million.
SHARES = (0.05, 0.08, 0.005, 0.315, 0.55)


def write_archives(folder: Path, corpora: list[str], size: int) -> None:
    pairs = [pair for name in corpora for pair in open_corpus(name, ("en", "de")).read()]
    generator = random.Random(0)

    def joined() -> tuple[str, str]:
        # As in much French, the apostrophe makes Python keep the line in two bytes a character.
        first, second = generator.choices(pairs, k=2)
        return f"{first[0]} {second[0]}", f"{first[1]}’{second[1]}"

    parts = [[joined() for _ in range(round(share * size))] for share in SHARES]
    # TFDS decodes each Giga file whole. One such character makes that four bytes a character.
    parts[-1][0] = ("Yes 🙂", "Oui 🙂")
    test = wmt_archives.sgml(["Yes"]), wmt_archives.sgml(["Oui"])
    wmt_archives.write_archives(folder, "fr", parts, [("No", "Non")], *test)


def build(folder: Path, size: int) -> None:
    from tensorflow_datasets.core import shuffle

    # TFDS shuffles on disk beyond 1 GB. A limit in proportion keeps a small build to that path.
    shuffle.MAX_MEM_BUFFER_SIZE *= size / REAL_PAIRS
    wmt_archives.build(folder, "fr")


def bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # a running build removes files
            total += path.stat().st_size * path.is_file()
    return total


def measure(folder: Path, work: Callable[..., None], *arguments: object) -> dict[str, float]:
    """Runs the work in a new process, and watches what it writes to the folder."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job, disk = pool.submit(work, *arguments), 0
        while not wait([job], timeout=0.5).done:
            with contextlib.suppress(FileNotFoundError):
                disk = max(disk, bytes_in(folder))
        job.result()
        usage = pool.submit(resource.getrusage, resource.RUSAGE_SELF).result()
    return {
        "memory, GB": usage.ru_maxrss * 1024 / 1e9,
        "disk at most, GB": max(disk, bytes_in(folder)) / 1e9,
        "disk at the end, GB": bytes_in(folder) / 1e9,
        "CPU minutes": (usage.ru_utime + usage.ru_stime) / 60,
    }


def report(record_bytes: list[int], builds: list[dict[str, float]]) -> None:
    print(f"{'pairs':20}" + "".join(f"{size:9,}" for size in SIZES))
    print(f"{'records, GB':20}" + "".join(f"{size / 1e9:9.3f}" for size in record_bytes))
    for figure in builds[0]:
        values = [each[figure] for each in builds]
        estimate = np.polyval(np.polyfit(record_bytes, values, 1), REAL_BYTES)
        measured = "".join(f"{value:9.3f}" for value in values)
        print(f"{figure:20}{measured}   in full, by a straight line: {estimate:.1f}")


def main(scratch: Path, corpora: list[str]) -> None:
    folders = {size: scratch / str(size) for size in SIZES}
    builds, record_bytes = [], []
    for size, folder in folders.items():
        folder.mkdir(parents=True)
        measure(folder, write_archives, folder, corpora, size)  # a child inherits our peak memory
        dataset = folder / "tfds" / "wmt14_translate"
        builds.append(measure(dataset, build, folder, size))
        record_bytes.append(bytes_in(dataset) - 16 * size)  # less TFRecord's frames
    report(record_bytes, builds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
