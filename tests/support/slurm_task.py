"""The real command, slowed until its job is requeued, so that a time limit finds it running."""

import os
import time

import jax
from jax.experimental import multihost_utils

from t2t_jax.cli import main

should_stop = multihost_utils.reached_preemption_sync_point


def slowly(step):
    if step == 1:
        print(f"Task {jax.process_index()} has GPUs {jax.config.read('jax_cuda_visible_devices')}.")
    if step > 2:
        time.sleep(5)  # Slurm looks at time limits every 30 seconds
    return should_stop(step)


if __name__ == "__main__":
    if "SLURM_RESTART_COUNT" not in os.environ:
        multihost_utils.reached_preemption_sync_point = slowly
    main()
