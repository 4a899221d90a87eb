"""Times contenders in alternating rounds, each in a process of its own.

A machine's speed drifts, so only the ratios within one run mean much.
"""

import contextlib
import dataclasses
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the contenders share a GPU


class Work(NamedTuple):
    """What one round has done."""

    tokens: float
    output: Any = None


Round = Callable[[], Work]
# Called in the contender's process. Those that use JAX have "jax" in their names.
Contender = Callable[[], Round]


@dataclasses.dataclass
class Result:
    first_seconds: float  # of the round that compiles, which does not count
    seconds: list[float] = dataclasses.field(default_factory=list)
    speeds: list[float] = dataclasses.field(default_factory=list)
    work: Work = Work(0)
    memory: int = 0
    device: str = ""


_rounds: dict[str, Round] = {}


def compete(contenders: dict[str, Contender], rounds: int) -> tuple[dict[str, Result], float]:
    """Returns the results, and the FLOP/s of a large matrix product between the rounds."""
    with contextlib.ExitStack() as stack:

        def process() -> ProcessPoolExecutor:
            spawn = multiprocessing.get_context("spawn")
            return stack.enter_context(ProcessPoolExecutor(1, spawn))

        referee = process()
        one_owner = referee.submit(_platform).result() == "tpu"  # then their memory is one figure
        homes = {name: referee if one_owner and "jax" in name else process() for name in contenders}
        results, peaks = {}, []
        for name, contender in contenders.items():
            print(f"Warming up {name}", file=sys.stderr)
            homes[name].submit(_set_up, name, contender).result()
            results[name] = Result(homes[name].submit(_play, name).result()[0])
        for _ in range(rounds):
            peaks.append(referee.submit(_product_peak).result())
            for name, result in results.items():
                seconds, result.work = homes[name].submit(_play, name).result()
                result.seconds.append(seconds)
                result.speeds.append(result.work.tokens / seconds)
        for name, result in results.items():
            result.device, result.memory = homes[name].submit(_device_and_memory, name).result()
    return results, statistics.median(peaks)


def report(
    results: dict[str, Result], peak: float, flops: float, **columns: dict[str, str]
) -> None:
    """A Markdown table. `flops` is what the job needs for each token, whoever does it."""
    ours = [name for name in results if name.startswith("t2t-jax")]
    header = ["", "Device", "Tokens/s", "Spread", *(f"{name} over it" for name in ours)]
    rows = [[*header, "Of peak", "Memory", "Warm-up", *columns]]
    rows.append(["---"] * len(rows[0]))
    for name, result in results.items():
        speed = statistics.median(result.speeds)
        # Round by round, so that the drift cancels.
        ratios = (
            statistics.median(
                a / b for a, b in zip(results[our].speeds, result.speeds, strict=True)
            )
            for our in ours
        )
        extra = max(0, result.first_seconds - statistics.median(result.seconds))
        rows.append([
            name, result.device, f"{speed:,.0f}",
            f"{min(result.speeds):,.0f} to {max(result.speeds):,.0f}",
            *(f"{ratio:.2f}" for ratio in ratios), f"{speed * flops / peak:.0%}",
            f"{result.memory / 1e9:.2f} GB", f"{extra:.0f} s",
            *(column[name] for column in columns.values()),
        ])  # fmt: skip
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    print(f"\nA large matrix product runs at {peak / 1e9:,.0f} GFLOP/s.")


def _set_up(name: str, contender: Contender) -> None:
    _rounds[name] = contender()


def _play(name: str) -> tuple[float, Work]:
    start = time.perf_counter()
    work = _rounds[name]()
    return time.perf_counter() - start, work


def _platform() -> str:
    import jax

    return jax.default_backend()


def _product_peak() -> float:
    import jax

    size, dtype = (2048, "float32") if _platform() == "cpu" else (8192, "bfloat16")
    matrix, times = jax.random.normal(jax.random.key(0), (size, size), dtype), []
    for _ in range(6):
        start = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / statistics.median(times[1:])


def _device_and_memory(name: str) -> tuple[str, int]:
    """The peak on the accelerator if there is one, or else that of the whole process."""
    if "jax" in name and _platform() != "cpu":
        device = sys.modules["jax"].local_devices()[0]
        return device.device_kind, device.memory_stats()["peak_bytes_in_use"]
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()
    return "host", 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
