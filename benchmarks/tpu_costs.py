"""The TPU compiler's figures for the base model's step on one chip, ours and stock Flax's.

    python benchmarks/tpu_costs.py

It needs libtpu, and no TPU. Nothing is run.
"""

import dataclasses
import os
from typing import Any

# All that libtpu would ask the cloud's metadata server.
os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v6e-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
}

import jax
from jax.extend.core import jaxpr_as_fun
from stock_flax import make_step

from t2t_jax import TransformerConfig
from t2t_jax.data.rows import Batch
from t2t_jax.parallel.mesh import MeshConfig, make_mesh
from t2t_jax.parallel.sharding import replicated
from t2t_jax.planning.targets import target_devices
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.translation import TranslationTrainer

ROWS, LENGTH = 24, 128  # a chip's share of the paper's batch on eight


def main() -> None:
    mesh = make_mesh(MeshConfig(), target_devices(os.environ["TPU_ACCELERATOR_TYPE"], 1)[:1])
    config = dataclasses.replace(TransformerConfig(), dtype="bfloat16")

    def placed(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(mesh))

    batch = Batch(*[jax.ShapeDtypeStruct((ROWS, LENGTH), "int32")] * 4)
    trainer, (initial_state, step) = (
        TranslationTrainer(config, TrainConfig(tuned=False), mesh, 0, LENGTH),
        make_step(config),
    )
    inputs = jax.tree.map(placed, (jax.eval_shape(initial_state, batch), batch))
    traced = trainer.step.trace(trainer.abstract_state, batch)
    # The compiler counts a loop's body once. Unrolled it would be another program, so the other
    # trips through the plain loss's loop are counted from its body, compiled alone.
    (loop,) = (eqn.params for eqn in traced.jaxpr.eqns if eqn.primitive.name == "scan")
    body = jax.jit(jaxpr_as_fun(loop["jaxpr"])).lower(*map(placed, loop["jaxpr"].in_avals))
    report("t2t-jax, plain", traced.lower().compile(), *[body.compile()] * (loop["length"] - 1))
    tuned = TranslationTrainer(
        config, TrainConfig(), mesh, 0, LENGTH
    )  # whose loss has one chunk at this size
    report("t2t-jax, tuned", tuned.step.lower(tuned.abstract_state, batch).compile())
    report("stock Flax", jax.jit(step, donate_argnums=0).lower(*inputs).compile())


def report(name: str, step: Any, *other_trips: Any) -> None:
    def total(key: str, programs: tuple[Any, ...]) -> float:
        return sum(program.cost_analysis()[key] for program in programs)

    programs, memory = (step, *other_trips), step.memory_analysis()
    print(
        f"{name}: {total('flops', programs) / 1e12:.3f} TFLOP, "
        f"{total('bytes accessed', programs) / 1e9:.2f} GB accessed "
        f"({total('bytes accessed', other_trips) / 1e9:.2f} in {len(other_trips)} more trips), "
        f"{memory.temp_size_in_bytes / 1e9:.2f} GB of scratch memory, "
        f"{memory.argument_size_in_bytes / 1e9:.2f} GB of state",
        flush=True,
    )


if __name__ == "__main__":
    main()
