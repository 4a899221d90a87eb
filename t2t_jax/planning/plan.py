"""What a config will need, found without a corpus and without the hardware."""

import collections
import dataclasses
import math
from typing import Any

import jax

from t2t_jax.cores import available_cores
from t2t_jax.data.preparation.vocabulary import given_vocabulary
from t2t_jax.errors import require
from t2t_jax.experiment.preparation import require_rows_fit
from t2t_jax.experiment.setup import RunSetup
from t2t_jax.model import TransformerConfig
from t2t_jax.model.weights import Shapes, count_parameters, weight_shapes
from t2t_jax.parallel.chips import Chip, chip_of
from t2t_jax.parallel.mesh import AXES, MeshConfig, make_mesh
from t2t_jax.parallel.sharding import fitted_spec, require_even_split
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.flops import flops_per_row
from t2t_jax.training.optimizer import make_optimizer, make_schedule

_ASSUMED_ROW_LENGTH = 128  # where the config leaves it to the corpus
_BYTES = 4  # of a float32. A frozen matrix takes half as many where the layers compute in bfloat16

# What our own runs have reached. docs/results.md and docs/recipe.md have them.
_MFU = 0.26
_FLOPS_OF_A_CORE = 40e9
_NO_CHIP = "the chips' speed is unknown; name them with --target"


def plan(setup: RunSetup, devices: int | None = None) -> dict[str, Any]:
    """Works out the sizes. The memory leaves out activations, which only a compiler knows."""
    config = setup.config
    are_here = devices is None
    devices = jax.device_count() if devices is None else devices
    require(devices >= 1, f"--devices is {devices}; it must be at least 1.")
    mesh = dict(zip(AXES, config.mesh.shape(devices), strict=True))
    model, length = model_and_row_length(setup)
    require_even_split(mesh, model.d_model, model.d_ff, model.num_heads)
    parts, rows = setup.partition(model), config.train.batch_tokens // length
    shapes = {**weight_shapes(model), **parts.trained}
    stored = _stored_bytes(config.train, parts.trained)
    specs = {name: fitted_spec(name, shape, mesh) for name, shape in shapes.items()}
    held = sum(
        (stored.get(name, 0) + _BYTES * math.prod(shape))  # a gradient, or else a frozen weight
        // math.prod(mesh[axis] for axis in specs[name] if axis)
        for name, shape in shapes.items()
    )
    flops = rows * flops_per_row(model, length, length)
    seconds, basis = step_seconds(flops, chip_of(), devices) if are_here else (None, _NO_CHIP)
    return {
        **cost(config.train, devices, seconds, basis),
        "checkpoint_bytes": sum(stored.values()),
        "devices": devices,
        "mesh": mesh,
        "parameters": count_parameters(model),
        "trained_parameters": sum(map(math.prod, parts.trained.values())),
        "rows": rows,
        "row_length": length,
        "flops_per_step": flops,
        "memory_per_device": held,
        "weights": {
            name: {
                "shape": shape,
                "sharding": [a if mesh.get(a, 1) > 1 else None for a in specs[name]],
            }
            for name, shape in shapes.items()
        },
    }


def cost(config: TrainConfig, devices: int, seconds: float | None, basis: str) -> dict[str, Any]:
    """Returns what a run costs whose steps take that many seconds each, if that is known."""
    hours = seconds and config.steps * seconds / 3600
    return {
        "steps": config.steps,
        "step_seconds": seconds,
        "hours": hours,
        "chip_hours": hours and hours * devices,
        "basis": basis,
        "checkpoint_every": config.checkpoint_every,
        "eval_every": config.eval_every,
    }


def step_seconds(flops: float, chip: Chip, devices: int) -> tuple[float | None, str]:
    """Estimates a step's time from its arithmetic alone, and says how."""
    if chip.peak_flops:
        basis = f"the step's FLOPs at {_MFU:.0%} of the chips' peak, as measured on one H200"
        return flops / (_MFU * chip.peak_flops * devices), basis
    if chip.platform == "cpu":
        cores, speed = available_cores(), f"{_FLOPS_OF_A_CORE / 1e9:.0f} GFLOP/s"
        basis = (
            f"the step's FLOPs on {cores} core(s) at {speed} each, as measured on two of a Zen 3"
        )
        return flops / (_FLOPS_OF_A_CORE * cores), basis
    return None, _NO_CHIP


def _stored_bytes(config: TrainConfig, trained: Shapes) -> collections.Counter[str]:
    """Returns the size of each trained weight, together with the optimizer's state for it."""
    weights = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in trained.items()}
    optimizer = make_optimizer(config, make_schedule(config, 1), make_mesh(MeshConfig()), "float32")
    sizes: collections.Counter[str] = collections.Counter()
    for path, x in jax.tree.leaves_with_path((weights, jax.eval_shape(optimizer.init, weights))):
        sizes[getattr(path[-1], "key", "")] += x.size * x.dtype.itemsize
    return sizes


def model_and_row_length(setup: RunSetup) -> tuple[TransformerConfig, int]:
    config, data = setup.config, setup.config.data
    length = data.row_length or min(_ASSUMED_ROW_LENGTH, config.train.batch_tokens)
    require_rows_fit(config, length)
    if setup.inherited:
        return setup.inherited, length
    if given := given_vocabulary(data):
        return setup.model(given), length
    model = TransformerConfig(
        **dataclasses.asdict(config.model),
        vocab_size=data.vocab_size,
        source_vocab_size=None if data.joint_vocab else data.vocab_size,
    )
    return model, length
