"""What every search takes and returns."""

from typing import NamedTuple, Protocol, TypeVar

from jaxtyping import Array, Float, Int

State = TypeVar("State")


class Step(Protocol[State]):
    """Gives the log-probabilities of each beam's next token, and the new state.

    Beam `b` is now the previous step's beam `parents[:, b]` followed by `tokens[:, b]`. The state
    is any pytree. Search never looks into it: following the parents is the step's own job.
    """

    def __call__(
        self,
        state: State,
        tokens: Int[Array, "batch beams"],
        parents: Int[Array, "batch beams"],
        position: Int[Array, ""],
        /,
    ) -> tuple[Float[Array, "batch beams vocab"], State]: ...


class Hypotheses(NamedTuple):
    """The best sequences for each input, best first. Lengths count the end token, if one came."""

    tokens: Int[Array, "batch best capacity"]
    lengths: Int[Array, "batch best"]
    scores: Float[Array, "batch best"]
