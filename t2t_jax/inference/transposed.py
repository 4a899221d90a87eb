"""Keeps a model's kernels transposed, so that they are the left operand of a CPU's products.

XLA repacks the right operand at every call. For a step of few rows, repacking the weights would
take as long as the product itself.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from t2t_jax.layers import Execution
from t2t_jax.layers.linear import set_product
from t2t_jax.model import Transformer, TransformerConfig, Weights
from t2t_jax.model.weights import holding
from t2t_jax.storage.lazy_weights import LazyWeight, StoredWeights, changed

_FEW_ROWS = 256  # for more, it costs less to repack the weights than the activations


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransposedConfig(TransformerConfig):
    """The config of a model whose kernels have the shape [d_out, d_in]."""


def transpose(
    config: TransformerConfig, weights: StoredWeights
) -> tuple[TransposedConfig, StoredWeights]:
    """Returns the same model with transposed kernels. Those that are JAX arrays are copied."""
    assert not config.factory, "a user's own code may read the kernels"
    kernels = {
        name: changed(x, np.transpose, x.shape[::-1]) if isinstance(x, LazyWeight) else x.T
        for name, x in weights.items()
        if name.endswith(".kernel")
    }
    return TransposedConfig(**dataclasses.asdict(config)), {**weights, **kernels}


def with_either_layout(
    config: TransformerConfig, weights: Weights, execution: Execution = Execution()
) -> Transformer:
    """Does what `with_weights` does, whether or not the kernels are transposed."""
    if not isinstance(config, TransposedConfig):
        return holding(config, weights, execution)
    model = holding(TransformerConfig(**dataclasses.asdict(config)), weights, execution)
    set_product(model, _product)
    return model


def transposed_logits(
    model: Transformer, x: Float[Array, "rows d_model"]
) -> Float[Array, "vocab rows"]:
    """Returns `model.logits(x).T`, with the table as the left operand."""
    table = model.output_table.astype(x.dtype)
    logits = _as_written(jnp.matmul(table, x.T, preferred_element_type=jnp.float32))
    return logits if model.output_bias is None else logits + model.output_bias[...][:, None]


def _product(
    x: Float[Array, "rows d_in"], kernel: Float[Array, "d_out d_in"]
) -> Float[Array, "rows d_out"]:
    return _as_written(kernel @ x.T).T if len(x) <= _FEW_ROWS else x @ kernel.T


def _as_written(product: Array) -> Array:
    """Keeps XLA from swapping a product's operands to save a transposition of its result."""
    return jax.lax.optimization_barrier(product)
