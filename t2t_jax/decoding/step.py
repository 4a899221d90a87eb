"""The interface of every search: it takes a `Step`, and returns `Hypotheses`."""

from typing import NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.shapes import check_array

State = TypeVar("State")


class Step(Protocol[State]):
    """A model as search sees it: a function that scores each beam's next token.

    Beam `b` is now the previous step's beam `parents[:, b]` followed by `tokens[:, b]`.

    Args:
        state: Any pytree, such as a cache. Search never looks into it, so the step itself must
            reorder it by `parents`.
        tokens: Each beam's latest token, or the start token at position 0.
        parents: The beam of the previous step that each beam extends.
        position: The index of the token to predict, from 0.

    Returns:
        The log-probabilities of each beam's next token, and the new state.

    A Markov chain needs no state:

    >>> chain = jnp.log(jnp.array([[0.1, 0.9], [0.5, 0.5]]))
    >>> def step(state, tokens, parents, position):
    ...     return chain[tokens], state
    >>> zeros = jnp.zeros((1, 4), int)  # one input with four beams
    >>> step(None, zeros, zeros, 0)[0].shape
    (1, 4, 2)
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
    """The sequences that a search found for each input. Beam search puts the best first.

    Attributes:
        tokens: The token ids, without the start token. Those past a sequence's length are
            arbitrary.
        lengths: The number of tokens in each sequence, including the end token if it has one.
        scores: The log-probabilities, which beam search divides by the length penalty.

    >>> found = Hypotheses(jnp.array([[[7, 2, 9]]]), jnp.array([[2]]), jnp.array([[-0.5]]))
    >>> found.tokens[0, 0].tolist()[: found.lengths[0, 0]]
    [7, 2]
    """

    tokens: Int[Array, "batch best capacity"]
    lengths: Int[Array, "batch best"]
    scores: Float[Array, "batch best"]


def length_caps(max_lengths: Int[Array, " batch"], capacity: int) -> Int[Array, "batch 1"]:
    """Returns each input's maximum length, limited to `capacity`, as a column."""
    check_array("max_lengths", max_lengths, jnp.integer, batch=None)
    return jnp.minimum(max_lengths, capacity)[:, None]


def filled(caps: Int[Array, "batch 1"], value: float, *shape: int) -> Array:
    """Returns an array of shape [batch, *shape], filled with `value` and sharded like `caps`.

    A loop's initial state must already have the sharding of its later states.
    """
    rows = jnp.zeros_like(caps, jnp.int32).reshape(-1, *(1,) * len(shape))
    return rows + jnp.full(shape, value, jnp.float32 if isinstance(value, float) else jnp.int32)


def checked_step(
    step: Step[State], state: State, tokens: Array, parents: Array, position: Array
) -> tuple[Float[Array, "batch beams vocab"], State]:
    """Calls the step, checks the shape of its log-probabilities, and casts them to float32."""
    log_probs, state = step(state, tokens, parents, position)
    batch, beams = tokens.shape
    check_array(
        "step's first result", log_probs, jnp.floating, batch=batch, beams=beams, vocab=None
    )
    return log_probs.astype(jnp.float32), state
