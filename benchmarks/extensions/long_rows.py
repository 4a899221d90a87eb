"""Time and memory of a gradient on one long row, with `model.attention_window` and without.

    python benchmarks/extensions/long_rows.py

The model has 1 + 1 layers of width 128 with two heads. Memory is the compiler's figure for scratch.
"""

import functools
import itertools
import statistics
import time

import jax
import numpy as np
from flax import nnx

from t2t_jax import Transformer, TransformerConfig
from t2t_jax.cli.allocator import keep_freed_memory

WINDOW, ROUNDS = 128, 5
SIZES = {"vocab_size": 1000, "d_model": 128, "d_ff": 256, "num_heads": 2}
PARTS = {
    "encoder": lambda model, row: model.encode(row).var(),
    "encoder and decoder": lambda model, row: model.features(row, row).var(),
}


def main() -> None:
    keep_freed_memory()  # as training does
    for (name, part), length in itertools.product(PARTS.items(), (1024, 8192)):
        row = np.random.default_rng(0).integers(3, SIZES["vocab_size"], (1, length))
        runs, memory = {}, {}
        for window in (None, WINDOW):
            config = TransformerConfig(
                num_encoder_layers=1, num_decoder_layers=1, attention_window=window, **SIZES
            )
            model = Transformer(config, rngs=nnx.Rngs(0))
            compiled = jax.jit(jax.grad(part)).lower(model, row).compile()
            runs[window] = functools.partial(compiled, model, row)
            memory[window] = compiled.memory_analysis().temp_size_in_bytes
        times: dict[int | None, list[float]] = {window: [] for window in runs}
        for _, window in itertools.product(range(1 + ROUNDS), runs):
            start = time.perf_counter()
            jax.block_until_ready(runs[window]())
            times[window].append(time.perf_counter() - start)
        for window in runs:
            ms, mb = 1e3 * statistics.median(times[window][1:]), memory[window] / 1e6
            print(f"{name}, {length} tokens, window {window}: {ms:,.0f} ms, {mb:,.0f} MB")


if __name__ == "__main__":
    main()
