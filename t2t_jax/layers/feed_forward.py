"""The position-wise feed-forward network (section 3.3)."""

import functools
from collections.abc import Callable

import jax
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.errors import require_choice
from t2t_jax.layers.dropout import DropoutKey, dropout
from t2t_jax.layers.linear import Linear

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "swish": jax.nn.swish,
}


class FeedForward(nnx.Module):
    """Equation 2: max(0, x W_1 + b_1) W_2 + b_2, or the same with another activation."""

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        *,
        activation: str = "relu",
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        require_choice("activation", activation, ACTIVATIONS)
        self.activation = activation
        self.dropout = dropout
        self.inner = Linear(d_model, d_ff, rngs=rngs)
        self.output = Linear(d_ff, d_model, rngs=rngs)

    def __call__(
        self, x: Float[Array, "*batch d_model"], *, dropout_key: DropoutKey = None
    ) -> Float[Array, "*batch d_model"]:
        inner = ACTIVATIONS[self.activation](self.inner(x))
        return self.output(dropout(inner, self.dropout, dropout_key))
