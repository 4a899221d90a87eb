"""The interface of every search, from a `Step` to `Hypotheses`, and steps made of others."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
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
    >>> found.first()
    [[7, 2]]
    """

    tokens: Int[Array, "batch best capacity"]
    lengths: Int[Array, "batch best"]
    scores: Float[Array, "batch best"]

    def first(self) -> list[list[int]]:
        """Returns each input's first sequence as a list, with its end token if it has one."""
        rows = zip(self.tokens[:, 0].tolist(), self.lengths[:, 0].tolist(), strict=True)
        return [tokens[:length] for tokens, length in rows]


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


def mean_probability(log_probs: Sequence[Float[Array, "*shape"]]) -> Float[Array, "*shape"]:
    """Returns the log of the mean of several probabilities, given their logs."""
    if len(log_probs) == 1:
        return log_probs[0]
    return jax.nn.logsumexp(jnp.stack(log_probs), 0) - math.log(len(log_probs))


def ensemble(steps: Sequence[Step[Any]]) -> Step[tuple[Any, ...]]:
    """Combines several models into one step that averages their probabilities.

    The members must share a target vocabulary. The state is the tuple of their states.

    >>> def constant(*probs):
    ...     return lambda state, *inputs: (jnp.log(jnp.array([[probs]])), state)
    >>> step = ensemble([constant(0.9, 0.1), constant(0.5, 0.5)])
    >>> zeros = jnp.zeros((1, 1), int)
    >>> log_probs, states = step((None, None), zeros, zeros, 0)
    >>> print(f"{jnp.exp(log_probs[0, 0, 0]):.2f}")
    0.70
    """

    def step(states: tuple[Any, ...], *inputs: Array) -> tuple[Array, tuple[Any, ...]]:
        results = [member(state, *inputs) for member, state in zip(steps, states, strict=True)]
        log_probs, states = zip(*results, strict=True)
        return mean_probability(log_probs), states

    return step


def with_prefix(
    step: Step[State], prefixes: Int[Array, "batch width"], lengths: Int[Array, " batch"]
) -> Step[State]:
    """Forces each hypothesis to begin with its input's prefix.

    The prefixes are padded to one width, and a length of 0 leaves an input free. A prefix's
    log-probability counts towards the score as usual.

    >>> def step(state, tokens, parents, position):
    ...     return jnp.log(jnp.array([[[0.9, 0.1]]])), state
    >>> forced = with_prefix(step, prefixes=jnp.array([[1]]), lengths=jnp.array([1]))
    >>> zeros = jnp.zeros((1, 1), int)
    >>> [forced(None, zeros, zeros, position)[0].argmax().item() for position in (0, 1)]
    [1, 0]
    """

    def forced(state: State, tokens: Array, parents: Array, position: Array) -> tuple[Array, State]:
        log_probs, state = step(state, tokens, parents, position)
        wanted = jnp.take(prefixes, position, axis=1, mode="clip")
        return force_token(jnp.where(position < lengths, wanted, -1)[:, None], log_probs), state

    return forced


def force_token(token: Int[Array, "*batch"], scores: Float[Array, "*batch vocab"]) -> Array:
    """Sets the scores of all tokens but `token` to -inf, except where `token` is negative."""
    allowed = (token[..., None] < 0) | (jnp.arange(scores.shape[-1]) == token[..., None])
    return jnp.where(allowed, scores, -jnp.inf)
