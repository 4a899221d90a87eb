"""Keeps libraries apart: JAX and PyTorch each bring their own allocator and CUDA libraries."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def leave_memory_to_peers(own_share: float) -> None:
    """Limits JAX to a share of a GPU's memory. Call it before JAX opens the device."""
    os.environ["XLA_CLIENT_MEM_FRACTION"] = str(own_share)
    os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)  # JAX refuses to see both


def apart() -> ProcessPoolExecutor:
    """Gives one new process, whose state lasts from one call to the next."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
