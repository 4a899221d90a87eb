"""Forms of the norm and of ReLU that give the same values, and move less memory in training."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t_jax.layers.residual import Vectors, Weight, normalise

Inputs = tuple[Vectors, Weight, Weight | None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def lean_normalise(
    x: Vectors, scale: Weight, bias: Weight | None, epsilon: float, centred: bool
) -> Vectors:
    """Computes `normalise`, and keeps only x for the gradient. `jax.jvp` does not work on it."""
    return normalise(x, scale, bias, epsilon, centred)


def _forward(
    x: Vectors, scale: Weight, bias: Weight | None, epsilon: float, centred: bool
) -> tuple[Vectors, Inputs]:
    # Without the two barriers, the compiler would store a float32 copy of x after all.
    x = jax.lax.optimization_barrier(x)
    return normalise(x, scale, bias, epsilon, centred), (x, scale, bias)


def _backward(epsilon: float, centred: bool, inputs: Inputs, d_output: Vectors) -> Inputs:
    given, scale, bias = inputs
    x, d_y = jax.lax.optimization_barrier(given).astype(jnp.float32), d_output.astype(jnp.float32)
    d_unit, mean = d_y * scale, functools.partial(jnp.mean, axis=-1, keepdims=True)

    # None of these four means needs another, so one pass over x finds them all.
    centre, d_centre = (mean(x), mean(d_unit)) if centred else (0.0, 0.0)
    inverse = jax.lax.rsqrt(jnp.maximum(mean(x * x) - centre**2, 0) + epsilon)
    along_unit = (mean(d_unit * x) - centre * d_centre) * inverse

    unit, tokens = (x - centre) * inverse, tuple(range(x.ndim - 1))
    d_x = (d_unit - d_centre - unit * along_unit) * inverse
    d_bias = None if bias is None else d_y.sum(tokens)
    return d_x.astype(given.dtype), (d_y * unit).sum(tokens), d_bias


lean_normalise.defvjp(_forward, _backward)


@jax.custom_jvp
def lean_relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Computes max(0, x), and takes the gradient's mask from the output.

    Nothing then needs x, so a GPU applies ReLU inside the matrix product that makes it.
    """
    return jnp.maximum(x, 0)


lean_relu.defjvps(lambda d_x, y, x: jnp.where(y != 0, d_x, 0))
