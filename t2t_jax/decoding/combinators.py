"""Step functions made from other step functions."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.decoding.step import State, Step


def mean_probability(log_probs: Sequence[Float[Array, "*shape"]]) -> Float[Array, "*shape"]:
    """Returns the log of the mean of several probabilities, given their logs."""
    if len(log_probs) == 1:
        return log_probs[0]
    return jax.nn.logsumexp(jnp.stack(log_probs), 0) - math.log(len(log_probs))


def ensemble(steps: Sequence[Step[Any]]) -> Step[tuple[Any, ...]]:
    """Combines several models into one step that averages their probabilities.

    Args:
        steps: The members' steps, which must share a target vocabulary.

    Returns:
        A step whose state is the tuple of the members' states.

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

    Args:
        step: The step to constrain.
        prefixes: Each input's prefix, as token ids padded to one width.
        lengths: The length of each prefix. 0 leaves an input unconstrained.

    Returns:
        A step with the same state. The prefix's log-probability counts towards the score as usual.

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
