"""What each decoder layer attends to. In the paper, all attend to the encoder's output."""

from collections.abc import Sequence
from typing import ClassVar

from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.layers.residual import Vectors

LayerMemory = Float[Array, "batch decoder_layers source_length d_model"]


class MemorySource(nnx.Module):
    """The interface of all ways to connect the encoder to the decoder."""

    traits: ClassVar[Traits] = Traits()

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        pass

    def __call__(self, layer_outputs: Sequence[Vectors]) -> LayerMemory | None:
        """Returns a memory for each decoder layer, or None if all take the encoder's output."""
        return None


class LastLayer(MemorySource):
    """Gives every decoder layer the output of the encoder's last layer (section 3.2.3)."""

    traits = Traits(EVERYTHING)
