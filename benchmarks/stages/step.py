"""Times the step with each tuning on and off, in alternating rounds, beside PyTorch."""

import dataclasses
import importlib.util
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from benchmarks.stages import trace
from benchmarks.stages.figures import Figures
from benchmarks.stages.processes import apart, leave_memory_to_peers
from benchmarks.stages.workload import Workload, one_device, random_rows, timed_steps
from t2t_jax import TransformerConfig
from t2t_jax.cli.compilation import cache_compilations
from t2t_jax.model.weights import count_parameters
from t2t_jax.parallel.sharding import put_rows
from t2t_jax.planning.compiled import compile_for
from t2t_jax.training.flops import flops_per_row, peak_flops
from t2t_jax.training.translation import TranslationTrainer
from t2t_jax.training.tuning import Tuning

ROUNDS = 5
# The second is for a host on which the first fails.
PEERS = {"PyTorch, compiled": "inductor", "PyTorch, eager: a weak peer": None}
TUNED = Tuning.all(True)
OTHERS = {
    "plain": (Tuning.all(False), "auto"),
    **{
        f"without {name}": (dataclasses.replace(TUNED, **{name: False}), "auto")
        for name in vars(TUNED)
    },
    "with xla attention": (TUNED, "xla"),
}


def run(size: str, work: Workload, figures: Figures) -> None:
    leave_memory_to_peers(0.5)
    cache_compilations()
    config, mesh, steps = work.config(size), one_device(), work.size(10, 2)
    model = TransformerConfig(**vars(config.model), vocab_size=config.data.vocab_size)
    length = config.data.row_length
    rows = random_rows(config.train.batch_tokens // length, length, model.vocab_size)
    batch = put_rows(rows, mesh, len(rows.target))
    flops, peak = len(rows.target) * flops_per_row(model, length, length), peak_flops(mesh)

    def trainer(tuning: Tuning, attention: str) -> TranslationTrainer:
        train = dataclasses.replace(config.train, attention=attention)
        return TranslationTrainer(model, train, mesh, 0, length, tuning=tuning)

    def compiled(trainer: TranslationTrainer, as_planned: bool = False) -> jax.stages.Compiled:
        lowered = trainer.step.lower(trainer.abstract_state, batch)
        return compile_for(jax.default_backend(), lowered) if as_planned else lowered.compile()

    tuned = trainer(TUNED, "auto")
    programs, state = {"tuned": compiled(tuned)}, tuned.initial_state()

    def seconds(name: str, steps: int = steps) -> float:
        nonlocal state
        if name in PEERS:
            return peer.submit(_peer, "seconds", steps).result() / steps
        state, elapsed = timed_steps(programs[name], state, [batch] * steps)
        return elapsed / steps

    def compare(table: str, names: list[str]) -> None:
        times: dict[str, list[float]] = {}
        for name in names:
            with figures.attempt(name):
                seconds(name)
                times[name] = []
        for _ in range(ROUNDS):
            for name in times:
                seconds(
                    name, 1
                )  # or a step would pay for the state in which the last left the chip
                times[name].append(seconds(name))
        for name, rounds in times.items():
            time, memory = (
                statistics.median(rounds),
                name in programs and programs[name].memory_analysis(),
            )
            figures.add(
                table,
                step=name,
                milliseconds=1e3 * time,
                tokens_per_second=rows.target.size / time,
                MFU_percent=peak and 100 * flops / time / peak,
                tuned_is_faster_by=time / statistics.median(times["tuned"]),
                scratch_GB=memory.temp_size_in_bytes / 1e9 if memory else None,
            )

    compare(f"The default step, with {tuned.attention} attention", ["tuned"])

    # The first compilation has timed the matrix products, so the others may run side by side.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        compiling = {name: threads.submit(compiled, trainer(*how)) for name, how in OTHERS.items()}
        compiling["with cuBLAS only, as planned"] = threads.submit(compiled, tuned, True)
        for name, future in compiling.items():
            with figures.attempt(name):
                programs[name] = future.result()
    compare("Each tuning on and off", list(programs))

    if obstacle := peer_obstacle(jax.default_backend()):
        figures.add("Not run", system="PyTorch", reason=obstacle)
    for name, backend in {} if obstacle else PEERS.items():
        with figures.attempt(name), apart() as peer:
            backend = backend and work.size(backend, "aot_eager")
            start = peer.submit(_peer, "start", vars(model), tuple(rows), backend, work.smoke)
            surplus = start.result() - count_parameters(model)
            figures.check("parameters by which the peer differs", abs(surplus), 0)
            compare("Beside PyTorch", ["tuned", name])
            break

    with figures.attempt("trace"):  # last, since stopping the profiler can crash the process
        folder, text = work.scratch / size, programs["tuned"].as_text()
        with trace.costliest_kernels(figures, folder, text, steps):
            seconds("tuned")


def peer_obstacle(platform: str) -> str:
    if platform == "tpu":
        return "it does not run on a TPU"
    return "" if importlib.util.find_spec("torch") else "it is not installed"


def _peer(function: str, *arguments: Any) -> Any:
    from benchmarks.stages import torch_peer  # only in the peer's process

    return getattr(torch_peer, function)(*arguments)
