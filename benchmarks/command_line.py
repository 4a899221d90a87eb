"""Times the command's start, and its growth with the input.

    python benchmarks/command_line.py runs/multi30k test.en --beside OLD_CHECKOUT

With --beside, both checkouts must be able to open the model.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent.parent


def run(*arguments: object, checkout: Path = HERE) -> tuple[float, int]:
    """The seconds and the peak bytes of one command."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "t2t_jax", *map(str, arguments)],
        stdout=quiet,
        env=os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path, help="repeated as often as it takes")
    parser.add_argument("--lines", type=int, default=3000, help="of the shorter input")
    parser.add_argument("--beside", type=Path, help="another checkout, to time one sentence with")
    options = parser.parse_args()
    lines = options.source.read_bytes().splitlines(keepends=True)

    with tempfile.NamedTemporaryFile() as file:

        def translate(count: int, checkout: Path = HERE) -> tuple[float, int]:
            Path(file.name).write_bytes(b"".join(lines[i % len(lines)] for i in range(count)))
            return run(
                "translate", "--model", options.model, "--input", file.name, checkout=checkout
            )

        print(f"--help: {statistics.median(run('--help')[0] for _ in range(5)):.2f} s")
        checkouts = [HERE, *filter(None, [options.beside])]
        # The first round fills the caches.
        _, *rounds = ([translate(1, checkout)[0] for checkout in checkouts] for _ in range(10))
        for checkout, times in zip(checkouts, zip(*rounds, strict=True), strict=True):
            print(f"One sentence, {checkout.name}: {statistics.median(times):.2f} s")
        if options.beside:
            print(f"Ratio: {statistics.median(ours / other for ours, other in rounds):.2f}")
        translate(options.lines)
        for count in (options.lines, 10 * options.lines):
            seconds, memory = translate(count)
            print(f"{count:,} lines: {seconds:.1f} s, {memory / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
