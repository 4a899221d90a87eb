"""A model's weights as a flat dictionary: the form that is trained, sharded and stored."""

import functools
import math

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from t2t_jax.layers import Execution
from t2t_jax.model.config import TransformerConfig
from t2t_jax.model.transformer import Transformer

# Keys are paths such as "encoder.layers.0.self_attention.query.kernel".
Weights = dict[str, Array]


def get_weights(model: Transformer) -> Weights:
    """The model's parameters by name."""
    flat = nnx.to_flat_state(nnx.state(model))
    return {".".join(map(str, path)): parameter.get_value() for path, parameter in flat}


def with_weights(
    config: TransformerConfig, weights: Weights, execution: Execution = Execution()
) -> Transformer:
    """The model that holds these weights. This is free under `jax.jit`."""
    structure, state = nnx.split(_abstract_model(config, execution))
    filled = nnx.map_state(
        lambda path, parameter: parameter.replace(weights[".".join(map(str, path))]), state
    )
    return nnx.merge(structure, filled)


def cast_linear(weights: Weights, dtype: DTypeLike) -> Weights:
    """Casts the linear layers' weights ahead of time, as they would otherwise be at every use."""
    linear = {name.removesuffix("kernel") for name in weights if name.endswith(".kernel")}
    cast = {layer + kind for layer in linear for kind in ("kernel", "bias")}
    return {name: x.astype(dtype) if name in cast else x for name, x in weights.items()}


def weight_shapes(config: TransformerConfig) -> dict[str, tuple[int, ...]]:
    """The name and shape of every weight, found without allocating any."""
    return {
        name: weight.shape
        for name, weight in get_weights(_abstract_model(config, Execution())).items()
    }


def count_parameters(config: TransformerConfig) -> int:
    return sum(map(math.prod, weight_shapes(config).values()))


@functools.lru_cache(16)
def _abstract_model(config: TransformerConfig, execution: Execution) -> Transformer:
    return jax.eval_shape(lambda: Transformer(config, rngs=nnx.Rngs(0), execution=execution))
