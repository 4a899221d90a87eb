"""The linear layers' matrix product, with a gradient that suits XLA's kernels for a CPU.

A kernel's gradient is x^T d_y. XLA has its fast kernel only for a left operand that is not
transposed, and the other one reaches about 60% of that speed. A transposed copy of x costs less.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.layers.linear import set_product

Inputs = tuple[Float[Array, "tokens d_in"], Float[Array, "d_in d_out"]]


def use_cpu_product(model: nnx.Module) -> None:
    """Makes each linear layer of the model compute its product by `cpu_product`."""
    set_product(model, cpu_product)


@jax.custom_vjp
def cpu_product(
    x: Float[Array, "tokens d_in"], kernel: Float[Array, "d_in d_out"]
) -> Float[Array, "tokens d_out"]:
    return x @ kernel


def _backward(inputs: Inputs, d_y: Float[Array, "tokens d_out"]) -> Inputs:
    x, kernel = inputs
    return d_y @ kernel.T, _transposed_copy(x) @ d_y


def _transposed_copy(x: Float[Array, "m n"]) -> Float[Array, "n m"]:
    """Transposes inside a branch that is always taken, since XLA fuses nothing across a branch.

    Otherwise it would compute x anew, column by column, which takes six times as long.
    """
    always = jax.lax.optimization_barrier(True)
    return jax.lax.cond(always, jnp.transpose, lambda x: jnp.zeros_like(x.T), x)


cpu_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)
