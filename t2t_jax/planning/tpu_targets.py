"""Compile-only TPU slices for the TPU compiler, which needs no chips."""

import importlib.util
import re
from typing import Any

from jax.experimental import topologies

from t2t_jax.errors import UserError, require

# By family: the compiler's name for it, the torus's dimensions, and the sizes of its slices.
_FAMILIES = {
    "v4": ("v4", 3, [2**n for n in range(3, 13)]),
    "v5litepod": ("v5e", 2, [1, *(2**n for n in range(2, 9))]),
    "v5p": ("v5", 3, [2**n for n in range(3, 14)]),
    "v6e": ("v6e", 2, [1, *(2**n for n in range(2, 9))]),
}


def topology_of(target: str) -> tuple[str, tuple[int, ...]]:
    """Returns the compiler's name for a target's TPU family, and the shape of its slice.

    >>> topology_of("v5litepod-8"), topology_of("v4-32")
    (('v5e', (2, 4)), ('v4', (2, 2, 4)))
    """
    match = re.fullmatch(rf"({'|'.join(_FAMILIES)})-(\d+)", target)
    if not match:
        raise UserError(
            f"--target is {target}; name a TPU slice such as v4-8, v5litepod-16, v5p-8 or v6e-8, "
            "or GPUs such as a100-4, h100-8 or h200-32."
        )
    name, dimensions, sizes = _FAMILIES[match[1]]
    require(int(match[2]) in sizes, f"{match[1]} slices come in {', '.join(map(str, sizes))}.")
    chips = int(match[2]) // (2 if dimensions == 3 else 1)  # v4 and v5p count cores
    return name, torus(chips, dimensions)


def torus(chips: int, dimensions: int) -> tuple[int, ...]:
    """Returns the shape of a slice whose number of chips is a power of two."""
    shape = [1] * dimensions
    for _ in range(chips.bit_length() - 1):
        shape = sorted([2 * shape[0], *shape[1:]])
    return (2, 2, 1) if shape == [1, 2, 2] else tuple(shape)


def target_devices(target: str, slices: int = 1) -> list[Any]:
    """Returns the compile-only devices of `slices` slices of a TPU target.

    libtpu stays off the network only in the environment that `t2t-jax plan` sets up.
    """
    name, shape = topology_of(target)
    require(slices >= 1, f"--slices is {slices}; it must be at least 1.")
    require(
        importlib.util.find_spec("libtpu"), "--target needs the TPU compiler: pip install '.[tpu]'"
    )
    topology = topologies.get_topology_desc(
        platform="tpu",
        topology_name=f"{name}:{'x'.join(map(str, shape))}",
        chip_config_name="megacore" if len(shape) == 3 else "default",
        chips_per_host_bounds=(1, 1, 1) if shape == (1, 1) else (2, 2, 1),
        num_slices=slices,
    )
    return list(topology.devices)
