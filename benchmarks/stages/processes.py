"""Keeps libraries apart: JAX and PyTorch each bring their own allocator and CUDA libraries."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def apart() -> ProcessPoolExecutor:
    """Gives one new process, whose state lasts from one call to the next."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
