"""The decoder's matrix products, with the weights as the left operand.

XLA's kernel for a CPU repacks its right operand at every call. For a step of few rows, repacking
the weights takes as long as the product itself.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.layers import Execution
from t2t_jax.layers.linear import Linear
from t2t_jax.model import Transformer, TransformerConfig, Weights, with_weights


def transpose_decoder(weights: Weights) -> Weights:
    """Returns the weights with a transposed copy in place of each of the decoder's kernels."""
    return weights | {
        name: jax.device_put(np.ascontiguousarray(np.asarray(x).T), x.sharding)
        for name, x in weights.items()
        if name.startswith("decoder.") and name.endswith(".kernel")
    }


def transposed_model(
    config: TransformerConfig, weights: Weights, execution: Execution = Execution()
) -> Transformer:
    """Does what `with_weights` does, for the weights that `transpose_decoder` returns."""
    model = with_weights(config, weights, execution)
    for _, module in nnx.iter_modules(model.decoder):
        if isinstance(module, Linear):
            module.product = _product
    return model


def transposed_logits(
    model: Transformer, x: Float[Array, "rows d_model"]
) -> Float[Array, "vocab rows"]:
    """Returns `model.logits(x).T`."""
    table = model.output_table.astype(x.dtype)
    logits = _as_written(jnp.matmul(table, x.T, preferred_element_type=jnp.float32))
    return logits if model.output_bias is None else logits + model.output_bias[...][:, None]


def _product(
    x: Float[Array, "rows d_in"], kernel: Float[Array, "d_out d_in"]
) -> Float[Array, "rows d_out"]:
    return _as_written(kernel @ x.T).T


def _as_written(product: Array) -> Array:
    """Keeps XLA from swapping a product's operands to save a transposition of its result."""
    return jax.lax.optimization_barrier(product)
