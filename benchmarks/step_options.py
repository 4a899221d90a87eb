"""Times the base model's training step under each way of computing it, in alternating rounds.

    python benchmarks/step_options.py --row-length 128 attention=xla attention=cudnn remat=true

It runs on any device, without TensorFlow. Rows are full, and hold random sentences of 32 tokens.
"""

import argparse
import dataclasses
import statistics
import time

import jax
import numpy as np

from t2t_jax import TransformerConfig
from t2t_jax.data.rows import Batch
from t2t_jax.experiment.config import load_config
from t2t_jax.parallel.mesh import MeshConfig, make_mesh
from t2t_jax.parallel.sharding import put_rows
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.flops import flops_per_row, peak_flops
from t2t_jax.training.translation import TranslationTrainer

ROUNDS, STEPS = 5, 10


def train_config(option: str, tuned: bool) -> TrainConfig:
    key, _, value = option.partition("=")
    parsed = load_config("demo", {f"train.{key}": value}).train
    usual = TrainConfig(attention="xla", tuned=tuned)
    return dataclasses.replace(usual, **{key: getattr(parsed, key)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", nargs="+", metavar="KEY=VALUE", help="of the train section")
    parser.add_argument("--row-length", type=int, default=128)
    parser.add_argument("--batch-tokens", type=int, default=25_000)
    parser.add_argument("--plain", action="store_true", help="with train.tuned=false")
    arguments = parser.parse_args()
    length, rows = arguments.row_length, arguments.batch_tokens // arguments.row_length

    model, mesh = TransformerConfig(), make_mesh(MeshConfig())
    tokens = np.random.default_rng(0).integers(3, model.vocab_size, (2, rows, length), np.int32)
    segments = np.tile(1 + np.arange(length, dtype=np.int32) // 32, (rows, 1))
    batch = put_rows(Batch(*tokens, segments, segments), mesh, rows)

    configs = {option: train_config(option, not arguments.plain) for option in arguments.options}
    trainers = {
        option: TranslationTrainer(model, x, mesh, 0, length) for option, x in configs.items()
    }
    state = trainers[arguments.options[0]].initial_state()
    steps, compiling = {}, {}
    for option, trainer in trainers.items():
        start = time.perf_counter()
        steps[option] = trainer.step.lower(state, batch).compile()
        compiling[option] = time.perf_counter() - start
        state = jax.block_until_ready(steps[option](state, batch))

    times: dict[str, list[float]] = {option: [] for option in steps}
    for _ in range(ROUNDS):
        for option, step in steps.items():
            start = time.perf_counter()
            for _ in range(STEPS):
                state = step(state, batch)
            jax.block_until_ready(state)
            times[option].append((time.perf_counter() - start) / STEPS)

    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}, {rows} rows of {length}")
    first, peak = statistics.median(times[arguments.options[0]]), peak_flops(mesh)
    for option, step in steps.items():
        seconds = statistics.median(times[option])
        mfu = (
            f"MFU {rows * flops_per_row(model, length, length) / seconds / peak:.1%}"
            if peak
            else ""
        )
        print(
            f"{option:18} {rows * length / seconds:9,.0f} tokens/s  speed x{first / seconds:.2f}  "
            f"scratch {step.memory_analysis().temp_size_in_bytes / 1e9:.2f} GB  "
            f"compiled in {compiling[option]:.0f} s  {mfu}"
        )


if __name__ == "__main__":
    main()
