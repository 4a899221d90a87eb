"""What a config will need, found without a corpus and without the hardware."""

import contextlib
import dataclasses
import logging
import math
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from t2t_jax.data.prepare import given_vocabulary
from t2t_jax.data.rows import Batch
from t2t_jax.errors import UserError, require
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.preparation import require_rows_fit
from t2t_jax.experiment.start import Start
from t2t_jax.inference import programs
from t2t_jax.model import TransformerConfig
from t2t_jax.model.weights import count_parameters, weight_shapes
from t2t_jax.parallel.collectives import collectives
from t2t_jax.parallel.mesh import AXES, make_mesh
from t2t_jax.parallel.sharding import (
    by_rows,
    filled_rows,
    replicated,
    require_even_split,
    weight_spec,
)
from t2t_jax.parallel.tpu_targets import target_devices
from t2t_jax.training.flops import flops_per_row
from t2t_jax.training.step import Trainer

log = logging.getLogger(__name__)

_ASSUMED_ROW_LENGTH = 128  # where the config leaves it to the corpus
_BYTES_PER_PARAMETER = 16  # float32: the weight, its gradient and Adam's two moments


def plan(start: Start, devices: int | None = None) -> dict[str, Any]:
    """The arithmetic alone. Its memory leaves out activations, which only a compiler knows."""
    config = start.config
    devices = jax.device_count() if devices is None else devices
    require(devices >= 1, f"--devices is {devices}; it must be at least 1.")
    mesh = dict(zip(AXES, config.mesh.shape(devices), strict=True))
    model, length = _model_and_row_length(start)
    require_even_split(mesh, model.d_model, model.d_ff, model.num_heads)
    shapes, rows = weight_shapes(model), config.train.batch_tokens // length
    held = sum(
        math.prod(shape) // math.prod(mesh[axis] for axis in weight_spec(name) if axis)
        for name, shape in shapes.items()
    )
    return {
        "devices": devices,
        "mesh": mesh,
        "parameters": count_parameters(model),
        "rows": rows,
        "row_length": length,
        "flops_per_step": rows * flops_per_row(model, length, length),
        "memory_per_device": _BYTES_PER_PARAMETER * held,
        "weights": {
            name: {
                "shape": shape,
                "sharding": [a if mesh.get(a, 1) > 1 else None for a in weight_spec(name)],
            }
            for name, shape in shapes.items()
        },
    }


def plan_for_target(start: Start, target: str, slices: int, search: bool) -> dict[str, Any]:
    """`plan`, with the TPU compiler's figures for the real step, and for beam search if asked."""
    config = start.config
    require(
        config.model.autoregressive or not search,
        "--search compiles beam search, which model.autoregressive=False does not use. Drop it.",
    )
    mesh = make_mesh(config.mesh, target_devices(target, slices))
    figures = plan(start, mesh.size)
    model, length = _model_and_row_length(start)
    trainer = Trainer(model, config.train, mesh, config.seed, length, start.description)
    rows = filled_rows(figures["rows"], mesh, config.train.micro_batches)
    figures |= {
        "target": target,
        "attention": trainer.attention,
        "empty_rows": rows - figures["rows"],
    }

    log.info("Compiling the training step for %s, which may take minutes", target)
    batch = Batch(*[_integers(mesh, rows, length)] * 4)
    remedy = "Raise train.micro_batches or mesh.fsdp, set train.remat, or take a larger slice."
    with _fitting(f"The training step does not fit on {target}", remedy):
        figures |= _measure(trainer.step.lower(trainer.abstract_state, batch).compile())
    if search:
        log.info("Compiling beam search")
        with _fitting(f"Beam search does not fit on {target}", "Lower decode.batch_size."):
            figures["search"] = _measure(_lower_search(config, trainer, length).compile())
    return figures


def _model_and_row_length(start: Start) -> tuple[TransformerConfig, int]:
    config, data = start.config, start.config.data
    length = data.row_length or min(_ASSUMED_ROW_LENGTH, config.train.batch_tokens)
    require_rows_fit(config, length)
    if given := start.description.vocabulary if start.description else given_vocabulary(data):
        return start.model(given), length
    model = TransformerConfig(
        **dataclasses.asdict(config.model),
        vocab_size=data.vocab_size,
        source_vocab_size=None if data.joint_vocab else data.vocab_size,
    )
    return model, length


def _integers(mesh: Mesh, *shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.int32, sharding=by_rows(mesh))


def _lower_search(config: Config, trainer: Trainer, length: int) -> jax.stages.Lowered:
    mesh, rows = trainer.mesh, filled_rows(config.decode.batch_size, trainer.mesh)
    flags: Any = jax.ShapeDtypeStruct((trainer.model.vocab_size,), bool, sharding=replicated(mesh))
    padded = programs.Padded(_integers(mesh, rows, length), _integers(mesh, rows))
    return programs.search.lower(
        (trainer.model,),
        config.decode,
        1,
        mesh,
        [trainer.abstract_state.weights],
        programs.TokenKinds(trainer.model.start_id, flags, flags),
        programs.Inputs(padded, padded, padded),
    )


def _measure(compiled: Any) -> dict[str, Any]:
    memory = compiled.memory_analysis()
    in_and_out = memory.argument_size_in_bytes + memory.output_size_in_bytes
    own = memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    return {
        "memory_per_device": in_and_out - memory.alias_size_in_bytes + own,
        "collectives": collectives(compiled.as_text()),
    }


@contextlib.contextmanager
def _fitting(verdict: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        figures = re.search(r"Used \S+ of \S+ \w+|[^\n]{0,200}(?=\n|$)", str(error))
        raise UserError(f"{verdict}: {figures and figures[0]}\n{remedy}") from error
