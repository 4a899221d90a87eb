"""What every search takes and returns."""

from typing import NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.shapes import check_array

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
    """The best sequences for each input, best first.

    Lengths count the end token, if one came. Past its length, a sequence may hold anything.
    """

    tokens: Int[Array, "batch best capacity"]
    lengths: Int[Array, "batch best"]
    scores: Float[Array, "batch best"]


def length_caps(max_lengths: Int[Array, " batch"], capacity: int) -> Int[Array, "batch 1"]:
    check_array("max_lengths", max_lengths, jnp.integer, batch=None)
    return jnp.minimum(max_lengths, capacity)[:, None]


def filled(caps: Int[Array, "batch 1"], value: float, *shape: int) -> Array:
    """An array of [batch, *shape] that lies on the devices as the batch does.

    A loop's state must begin with the sharding that it will have.
    """
    rows = jnp.zeros_like(caps, jnp.int32).reshape(-1, *(1,) * len(shape))
    return rows + jnp.full(shape, value, jnp.float32 if isinstance(value, float) else jnp.int32)


def checked_step(
    step: Step[State], state: State, tokens: Array, parents: Array, position: Array
) -> tuple[Float[Array, "batch beams vocab"], State]:
    log_probs, state = step(state, tokens, parents, position)
    batch, beams = tokens.shape
    check_array(
        "step's first result", log_probs, jnp.floating, batch=batch, beams=beams, vocab=None
    )
    return log_probs.astype(jnp.float32), state
