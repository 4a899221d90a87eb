"""The fast form of each part of the step, and the choice between it and the plain one."""

import collections
import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from t2t_jax.layers import Execution
from t2t_jax.layers.residual import Vectors, Weight, normalise
from t2t_jax.model import TransformerConfig, Weights
from t2t_jax.parallel.chips import Chip
from t2t_jax.parallel.sharding import weight_spec
from t2t_jax.training.fast_loss import fast_output_loss
from t2t_jax.training.loss import LossSums, output_loss

_LOGITS_SHARE = 1 / 32  # of a device's memory; their exponentials take as much again


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tuning:
    """Each switch picks a fast form, which changes the result only by rounding.

    `train.tuned` turns all of them on or off. The benchmarks try them one by one.
    """

    norm: bool
    relu: bool
    loss: bool
    exchange: bool  # of gradients between devices
    grouping: bool  # of weights of one shape
    compiler: bool  # the options of `kernels.compiler_options`

    @classmethod
    def all(cls, on: bool) -> "Tuning":
        return cls(**{field.name: on for field in dataclasses.fields(cls)})

    @classmethod
    def on(cls, chip: Chip, tuned: bool | None) -> "Tuning":
        """Resolves `train.tuned`. A TPU's compiler has seen only the plain forms so far."""
        return cls.all(chip.platform != "tpu" if tuned is None else tuned)

    def for_model(self, model: TransformerConfig) -> "Tuning":
        """Leaves out what gains too little in the model's dtype, or could change its result."""
        if model.dtype == "float32":  # little would be saved, and the rounding would change
            return dataclasses.replace(self, norm=False, loss=False, grouping=False)
        grouping = self.grouping and not model.factory  # it casts weights early
        return dataclasses.replace(self, grouping=grouping)

    def execution(self, plain: Execution) -> Execution:
        return dataclasses.replace(
            plain,
            norm=lean_normalise if self.norm else plain.norm,
            relu=lean_relu if self.relu else plain.relu,
        )

    def output_loss(self, chip: Chip) -> Callable[..., LossSums]:
        fast = functools.partial(fast_output_loss, most_bytes=_LOGITS_SHARE * chip.memory)
        return fast if self.loss else output_loss

    def gradient_norm(self, gradients: Weights) -> Float[Array, ""]:
        return grouped_norm(gradients) if self.grouping else optax.tree.norm(gradients)

    def grouped(self, updates: Weights) -> Weights:
        return grouped(updates) if self.grouping else updates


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
