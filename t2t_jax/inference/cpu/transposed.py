"""Keeps a model's kernels transposed, so that they are the left operand of a CPU's products.

XLA repacks the right operand at every call. For a step of few rows, repacking the weights would
take as long as the product itself.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t_jax.model import Transformer
from t2t_jax.parallel.sharding import put_weights
from t2t_jax.storage.tensors import LazyWeight, StoredWeights, changed

_FEW_ROWS = 256  # for more, it costs less to repack the weights than the activations


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Transposed:
    """Stands in for a linear layer's kernel."""

    rows: Float[Array, "d_out d_in"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[::-1]

    def astype(self, dtype: DTypeLike) -> "Transposed":
        return Transposed(self.rows.astype(dtype))

    def __rmatmul__(self, x: Float[Array, "rows d_in"]) -> Float[Array, "rows d_out"]:
        return _as_written(self.rows @ x.T).T if len(x) <= _FEW_ROWS else x @ self.rows.T


def put_transposed(weights: StoredWeights, mesh: Mesh, dtype: DTypeLike) -> dict[str, Any]:
    """Does what `put_weights` does, and transposes the kernels. Those on a device are copied."""
    kernels = {
        name: changed(x, np.transpose, x.shape[::-1]) if isinstance(x, LazyWeight) else x.T
        for name, x in weights.items()
        if name.endswith(".kernel")
    }
    placed = put_weights({**weights, **kernels}, mesh, dtype)
    return placed | {name: Transposed(placed[name]) for name in kernels}


def transposed_logits(
    model: Transformer, x: Float[Array, "rows d_model"]
) -> Float[Array, "vocab rows"]:
    """Returns `model.logits(x).T`, with the table as the left operand."""
    table = model.output_table.astype(x.dtype)
    logits = _as_written(jnp.matmul(table, x.T, preferred_element_type=jnp.float32))
    return logits if model.output_bias is None else logits + model.output_bias[...][:, None]


def _as_written(product: Array) -> Array:
    """Keeps XLA from swapping a product's operands to save a transposition of its result."""
    return jax.lax.optimization_barrier(product)
