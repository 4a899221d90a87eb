"""The processor cores that this process may use."""

import os


def available_cores() -> int:
    """Returns their number, which under Slurm or `taskset` is less than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
