"""How many of the encoder's layers a token goes through. In the paper it goes through all."""

from typing import Any, ClassVar, NamedTuple

from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.layers.residual import Vectors


class Halting(NamedTuple):
    """How many layers each token has used, and what that adds to the loss."""

    depth: Float[Array, "batch length"]
    loss: Float[Array, "batch length"]


class Depth(nnx.Module):
    """The interface of all rules for depth. `progress` is a rule's own state, and any pytree."""

    traits: ClassVar[Traits] = Traits()

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        pass

    def start(self, x: Vectors) -> Any:
        """Returns the progress before the first layer."""
        return None

    def advance(self, x: Vectors, output: Vectors, progress: Any) -> tuple[Vectors, Any]:
        """Takes a layer's input and output, and returns the next layer's input and the progress."""
        return output, progress

    def finish(self, x: Vectors, progress: Any) -> tuple[Vectors, Halting | None]:
        """Returns the stack's output after the last layer."""
        return x, None


class FixedDepth(Depth):
    """Sends every token through every layer."""

    traits = Traits(EVERYTHING)
