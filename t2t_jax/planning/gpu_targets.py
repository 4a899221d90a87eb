"""Compile-only GPU devices for XLA's GPU compiler, which needs no card or driver."""

import contextlib
import importlib.util
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

from jax.experimental import topologies

from t2t_jax.errors import UserError, require

_PER_NODE = 8
_MAX_GPUS = 4096
_CUDNN_VERSION = 9, 10


class _Card(NamedTuple):
    """The figures of NVIDIA's data sheets for an SXM card."""

    name: str
    capability: int
    cores: int
    units_per_core: int
    gigahertz: float
    gigabytes: int
    terabytes_per_second: float
    cache_mebibytes: int
    shared_kibibytes_per_core: int


CARDS = {
    "a100": _Card("NVIDIA A100-SXM4-80GB", 8, 108, 64, 1.41, 80, 2.04, 40, 164),
    "h100": _Card("NVIDIA H100 80GB HBM3", 9, 132, 128, 1.98, 80, 3.35, 50, 228),
    "h200": _Card("NVIDIA H200", 9, 132, 128, 1.98, 141, 4.8, 60, 228),
}


def is_gpu_target(target: str) -> bool:
    return target.partition("-")[0] in CARDS


def card_of(target: str) -> _Card:
    return CARDS[target.partition("-")[0]]


def has_compiler() -> bool:
    return any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


def nodes_of(target: str) -> tuple[int, int]:
    """Returns how many nodes a target has, and how many GPUs each of them holds.

    >>> nodes_of("h100-4"), nodes_of("a100-32")
    ((1, 4), (4, 8))
    """
    match = re.fullmatch(r"\w+-([1-9][0-9]{0,5})", target)
    count = int(match[1]) if match else 0
    if not (1 <= count <= _PER_NODE or count in range(_PER_NODE, _MAX_GPUS + 1, _PER_NODE)):
        raise UserError(
            f"--target is {target}; give the number of GPUs as in h100-8. It is 1 to {_PER_NODE}, "
            f"or a multiple of {_PER_NODE} up to {_MAX_GPUS} for several nodes."
        )
    return -(-count // _PER_NODE), min(count, _PER_NODE)


@contextlib.contextmanager
def compile_only_gpus(target: str) -> Iterator[list[Any]]:
    """Yields the target's compile-only devices. In this context, cuDNN attention can be traced."""
    card, (nodes, per_node) = card_of(target), nodes_of(target)
    require(
        has_compiler(),
        f"--target {target} needs JAX's GPU compiler: pip install '.[gpu-compiler]'",
    )
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=_target_config(card), topology=f"{nodes}x1x{per_node}"
    )
    with cudnn_answering_for(card.capability):
        yield list(topology.devices)


def cudnn_answering_for(capability: int) -> contextlib.AbstractContextManager[Any]:
    """Patches JAX's private cuDNN checks to report this compute capability, not a local GPU's."""
    major, minor = _CUDNN_VERSION
    return mock.patch.multiple(
        "jax._src.cudnn.fused_attention_stablehlo",
        check_cudnn_version=lambda: 10_000 * major + 100 * minor,
        check_compute_capability=lambda least: float(least) <= capability,
        is_cuda_compute_capability_equal=lambda wanted: float(wanted) == capability,
    )


def _target_config(card: _Card) -> str:
    """Returns XLA's GpuTargetConfigProto for a card, in text format."""
    extension = "feature_extension: ACCELERATED_FEATURES" * (card.capability >= 9)
    shared = 1024 * card.shared_kibibytes_per_core
    return f"""
        device_description_str: "{card.name}"
        platform_name: "CUDA"
        runtime_version {{ major: 12 minor: 9 }}
        dnn_version_info {{ major: {_CUDNN_VERSION[0]} minor: {_CUDNN_VERSION[1]} }}
        gpu_device_info {{
          cuda_compute_capability {{ major: {card.capability} minor: 0 {extension} }}
          core_count: {card.cores}
          fpus_per_core: {card.units_per_core}
          clock_rate_ghz: {card.gigahertz}
          device_memory_size: {card.gigabytes * 10**9}
          memory_bandwidth: {round(card.terabytes_per_second * 10**12)}
          l2_cache_size: {card.cache_mebibytes * 2**20}
          shared_memory_per_core: {shared}
          shared_memory_per_block_optin: {shared - 1024}
          shared_memory_per_block: 49152
          threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
          registers_per_core_limit: 65536 registers_per_block_limit: 65536
          block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        }}
    """
