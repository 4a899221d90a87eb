"""The last step of the output layer. In the paper, the logits go to the softmax as they are."""

from typing import ClassVar

from flax import nnx

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.model.outputs import DecoderOutput, Logits


class OutputHead(nnx.Module):
    """The interface of all heads. A head treats each position on its own."""

    traits: ClassVar[Traits] = Traits()

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        pass

    def __call__(self, logits: Logits, decoded: DecoderOutput) -> Logits:
        """Returns the model's logits, given those of the linear layer."""
        return logits


class SoftmaxHead(OutputHead):
    """The paper's head, which changes nothing (section 3.4)."""

    traits = Traits(EVERYTHING)
