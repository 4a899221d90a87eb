"""The nodes of Google Kubernetes Engine that a target's name stands for."""

from typing import NamedTuple

from t2t_jax.errors import require
from t2t_jax.planning.gpu_targets import nodes_of
from t2t_jax.planning.tpu_targets import torus

LABEL = "cloud.google.com/"

# The shape of a slice, by its number of chips.
_TOPOLOGIES_2D = {chips: torus(chips, 2) for chips in (1, *(2**n for n in range(2, 9)))}
_TOPOLOGIES_3D = {2**n: torus(2**n, 3) for n in range(2, 11)}


class _Tpu(NamedTuple):
    label: str
    topologies: dict[int, tuple[int, ...]]
    counted_per_chip: int = 1  # some families' names count cores
    devices_per_chip: int = 1


_TPUS = {
    "v4": _Tpu("tpu-v4-podslice", _TOPOLOGIES_3D, 2),
    "v5litepod": _Tpu("tpu-v5-lite-podslice", _TOPOLOGIES_2D),
    "v5p": _Tpu("tpu-v5p-slice", _TOPOLOGIES_3D, 2),
    "v6e": _Tpu("tpu-v6e-slice", _TOPOLOGIES_2D),
    "tpu7x": _Tpu("tpu7x", _TOPOLOGIES_3D, 2, 2),
}
_GPUS = {"a100": "nvidia-a100-80gb", "h100": "nvidia-h100-80gb", "h200": "nvidia-h200-141gb"}


class Nodes(NamedTuple):
    """The GKE nodes of a target: their number, their chips, and the labels that select them."""

    platform: str  # as JAX names it
    hosts: int
    chips_per_host: int
    devices: int  # that JAX sees, on all hosts together
    labels: dict[str, str]


def nodes_for(target: str) -> Nodes:
    family = target.partition("-")[0]
    require(
        family in _TPUS | _GPUS,
        f"--target is {target}; name a TPU slice such as v4-8, v5litepod-16, v5p-8, v6e-16 or "
        "tpu7x-16, or GPUs such as a100-4, h100-16 or h200-8.",
    )
    if family in _TPUS:
        return _slice(target, family)
    hosts, cards = nodes_of(target)
    return Nodes("cuda", hosts, cards, hosts * cards, {f"{LABEL}gke-accelerator": _GPUS[family]})


def _slice(target: str, family: str) -> Nodes:
    tpu = _TPUS[family]
    known = {f"{family}-{chips * tpu.counted_per_chip}": chips for chips in tpu.topologies}
    require(target in known, f"--target is {target}; choose from {', '.join(known)}.")
    chips = known[target]
    topology = "x".join(map(str, tpu.topologies[chips]))
    hosts = 1 if topology in ("1x1", "2x4") else chips // 4  # 2x4 has a machine of eight chips
    labels = {f"{LABEL}gke-tpu-accelerator": tpu.label, f"{LABEL}gke-tpu-topology": topology}
    if family == "tpu7x" and hosts > 1:  # Google's own tools name the policy in this way
        labels[f"{LABEL}placement-policy-name"] = f"{target}-{topology}-placement-policy"
    return Nodes("tpu", hosts, chips // hosts, chips * tpu.devices_per_chip, labels)
