"""Compile-only devices, by the name that `plan --target` takes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from t2t_jax.errors import require
from t2t_jax.parallel import gpu_targets, tpu_targets


@contextlib.contextmanager
def compile_only_devices(target: str, slices: int = 1) -> Iterator[list[Any]]:
    """Yields a target's compile-only devices. Trace and compile for them inside this context."""
    if gpu_targets.is_gpu_target(target):
        require(slices == 1, "--slices is for TPUs. Give all GPUs in the target, as in h100-32.")
        with gpu_targets.compile_only_gpus(target) as devices:
            yield devices
    else:
        yield tpu_targets.target_devices(target, slices)


def compile_for(platform: str, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compiles a lowered program for compile-only devices of this platform."""
    # Triton's matrix products are autotuned on a real card, so cuBLAS takes their place.
    return lowered.compile({"xla_gpu_enable_triton_gemm": False} if platform == "gpu" else None)
