"""Times the command's start, and its growth with the input.

python benchmarks/command_line.py runs/multi30k test.en
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(*arguments: object) -> tuple[float, int]:
    """The seconds and the peak bytes of one command."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-m", "t2t_jax", *map(str, arguments)], stdout=quiet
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
    options = parser.parse_args()
    lines = options.source.read_bytes().splitlines(keepends=True)

    with tempfile.NamedTemporaryFile() as file:

        def translate(count: int) -> tuple[float, int]:
            Path(file.name).write_bytes(b"".join(lines[i % len(lines)] for i in range(count)))
            return run("translate", "--model", options.model, "--input", file.name)

        print(f"--help: {statistics.median(run('--help')[0] for _ in range(5)):.2f} s")
        translate(1), translate(options.lines)  # these fill the compilation cache
        print(f"One sentence: {statistics.median(translate(1)[0] for _ in range(5)):.2f} s")
        for count in (options.lines, 10 * options.lines):
            seconds, memory = translate(count)
            print(f"{count:,} lines: {seconds:.1f} s, {memory / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
