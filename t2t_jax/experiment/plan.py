"""What a config will need, found without a corpus and without the hardware."""

import dataclasses
import math
from typing import Any

import jax

from t2t_jax.data.prepared_vocabulary import given_vocabulary
from t2t_jax.errors import require
from t2t_jax.experiment.preparation import require_rows_fit
from t2t_jax.experiment.setup import RunSetup
from t2t_jax.model import TransformerConfig
from t2t_jax.model.weights import count_parameters, weight_shapes
from t2t_jax.parallel.mesh import AXES
from t2t_jax.parallel.sharding import fitted_spec, require_even_split
from t2t_jax.training.flops import flops_per_row

_ASSUMED_ROW_LENGTH = 128  # where the config leaves it to the corpus
# In float32: the weight, its gradient and Adam's two moments. Adafactor's state is next to nothing.
_BYTES_PER_PARAMETER = {"adam": 16, "adafactor": 8}
_BYTES_IF_FROZEN = 4  # or half of that where the layers compute in bfloat16


def plan(setup: RunSetup, devices: int | None = None) -> dict[str, Any]:
    """Works out the sizes. The memory leaves out activations, which only a compiler knows."""
    config = setup.config
    devices = jax.device_count() if devices is None else devices
    require(devices >= 1, f"--devices is {devices}; it must be at least 1.")
    mesh = dict(zip(AXES, config.mesh.shape(devices), strict=True))
    model, length = model_and_row_length(setup)
    require_even_split(mesh, model.d_model, model.d_ff, model.num_heads)
    parts, rows = setup.partition(model), config.train.batch_tokens // length
    shapes = {**weight_shapes(model), **parts.trained}
    each = _BYTES_PER_PARAMETER[config.train.optimizer]
    specs = {name: fitted_spec(name, shape, mesh) for name, shape in shapes.items()}
    held = sum(
        (each if name in parts.trained else _BYTES_IF_FROZEN)
        * math.prod(shape)
        // math.prod(mesh[axis] for axis in specs[name] if axis)
        for name, shape in shapes.items()
    )
    return {
        "devices": devices,
        "mesh": mesh,
        "parameters": count_parameters(model),
        "trained_parameters": sum(map(math.prod, parts.trained.values())),
        "rows": rows,
        "row_length": length,
        "flops_per_step": rows * flops_per_row(model, length, length),
        "memory_per_device": held,
        "weights": {
            name: {
                "shape": shape,
                "sharding": [a if mesh.get(a, 1) > 1 else None for a in specs[name]],
            }
            for name, shape in shapes.items()
        },
    }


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
