"""Joins this process to the others of its job, before any device is used."""

import os

import jax

from t2t_jax.errors import require
from t2t_jax.parallel import slurm

# A process that has been silent for this long is dead, and the others exit.
_HEARTBEAT_SECONDS = 30
# Hosts of a new slice or allocation come up minutes apart.
_STARTUP_SECONDS = 900


def join_processes(coordinator: str | None, count: int | None, process_id: int | None) -> bool:
    """Initialises distributed JAX, and returns False if this process runs alone instead.

    Uses the arguments if they are given, and otherwise detects Slurm or a TPU VM.
    """
    options: dict[str, object] = {}
    if (coordinator, count, process_id) != (None, None, None):
        require(
            None not in (coordinator, count, process_id),
            "--coordinator, --num-processes and --process-id go together. Give all three.",
        )
        host, _, port = str(coordinator).rpartition(":")
        require(host and port.isdigit(), f"--coordinator is {coordinator}; give it as HOST:PORT.")
        require(
            process_id in range(count or 0),
            f"--process-id is {process_id}; it counts from 0, below --num-processes ({count}).",
        )
        options = {
            "coordinator_address": coordinator,
            "num_processes": count,
            "process_id": process_id,
            "cluster_detection_method": "deactivate",
        }
        if host in ("localhost", "127.0.0.1"):  # JAX would listen on every interface
            options["coordinator_bind_address"] = coordinator
    elif slurm.in_step(os.environ):
        gpus = slurm.local_gpus(os.environ)
        options = {"cluster_detection_method": "slurm", "local_device_ids": gpus}
    elif not _on_tpu_vm():
        return False
    jax.distributed.initialize(
        initialization_timeout=_STARTUP_SECONDS,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        **options,  # type: ignore[arg-type]
    )
    return True


def _on_tpu_vm() -> bool:
    """Returns whether this host is a TPU VM, as opposed to a notebook that has no peers.

    JAX lists the TPU among its platforms when it finds chips.
    """
    platforms = jax.config.jax_platforms or ""  # type: ignore[attr-defined]
    has_peers = "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    return "tpu" in platforms and ("TPU_SKIP_MDS_QUERY" not in os.environ or has_peers)
