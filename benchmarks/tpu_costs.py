"""The TPU compiler's figures for the base model's step on one chip, ours and stock Flax's.

    python benchmarks/tpu_costs.py

It needs libtpu, and no TPU. Nothing is run.
"""

import dataclasses
import functools
import os
from typing import Any
from unittest import mock

# All that libtpu would ask the cloud's metadata server.
os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v6e-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
}

import jax
from stock_flax import make_step

from t2t_jax import TransformerConfig
from t2t_jax.data.rows import Batch
from t2t_jax.parallel.mesh import MeshConfig, make_mesh
from t2t_jax.parallel.sharding import replicated
from t2t_jax.parallel.tpu_targets import target_devices
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.step import Trainer

ROWS, LENGTH = 24, 128  # a chip's share of the paper's batch on eight


def main() -> None:
    mesh = make_mesh(MeshConfig(), target_devices(os.environ["TPU_ACCELERATOR_TYPE"], 1)[:1])
    config = dataclasses.replace(TransformerConfig(), dtype="bfloat16")

    def placed(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(mesh))

    batch = Batch(*[jax.ShapeDtypeStruct((ROWS, LENGTH), "int32")] * 4)
    trainer, (initial_state, step) = (
        Trainer(config, TrainConfig(), mesh, 0, LENGTH),
        make_step(config),
    )
    inputs = jax.tree.map(placed, (jax.eval_shape(initial_state, batch), batch))
    compiled = trainer.step.lower(trainer.abstract_state, batch).compile()
    # The compiler counts a loop's body once, so work is counted with the loss's chunks unrolled.
    jax.clear_caches()
    with mock.patch.object(jax.lax, "scan", functools.partial(jax.lax.scan, unroll=True)):
        unrolled = trainer.step.lower(trainer.abstract_state, batch).compile()
    report("t2t-jax", unrolled, compiled)
    compiled = jax.jit(step, donate_argnums=0).lower(*inputs).compile()
    report("stock Flax", compiled, compiled)


def report(name: str, for_work: Any, for_memory: Any) -> None:
    cost, memory = for_work.cost_analysis(), for_memory.memory_analysis()
    print(
        f"{name}: {cost['flops'] / 1e12:.3f} TFLOP, {cost['bytes accessed'] / 1e9:.2f} GB "
        f"accessed, {memory.temp_size_in_bytes / 1e9:.2f} GB of scratch memory, "
        f"{memory.argument_size_in_bytes / 1e9:.2f} GB of state, "
        f"{for_work.as_text().count(' while(')} loops counted once",
        flush=True,
    )


if __name__ == "__main__":
    main()
