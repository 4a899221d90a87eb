"""Groups weights of one shape into one kernel, since even the smallest costs a GPU microseconds."""

import collections

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t_jax.model import Weights
from t2t_jax.parallel.sharding import weight_spec


def grouped_norm(gradients: Weights) -> Float[Array, ""]:
    """Computes the Euclidean norm with one reduction for each shape, not one for each weight."""
    squares = collections.defaultdict(list)
    for name, gradient in gradients.items():  # mixing shardings would need communication
        squares[gradient.shape, weight_spec(name)].append(jnp.square(gradient))
    return jnp.sqrt(sum(jnp.sum(sum(group)) for group in squares.values()))


def grouped(arrays: Weights) -> Weights:
    """Returns the same values, but makes XLA fuse the next operations on arrays of one shape.

    XLA fuses loops that read the same array, unless it is a scalar. So each array is multiplied by
    a shared row of ones, which an optimisation barrier keeps XLA from simplifying away.
    """
    counts = collections.Counter(x.shape for x in arrays.values())
    ones = {shape[-1]: jnp.ones(shape[-1]) for shape in counts}
    ones = jax.lax.optimization_barrier(ones)
    return {name: x * ones[x.shape[-1]] if counts[x.shape] > 1 else x for name, x in arrays.items()}
