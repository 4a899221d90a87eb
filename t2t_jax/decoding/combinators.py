"""Step functions made from other step functions."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.decoding.step import State, Step


def mean_probability(log_probs: Sequence[Float[Array, "*shape"]]) -> Float[Array, "*shape"]:
    if len(log_probs) == 1:
        return log_probs[0]
    return jax.nn.logsumexp(jnp.stack(log_probs), 0) - math.log(len(log_probs))


def ensemble(steps: Sequence[Step[Any]]) -> Step[tuple[Any, ...]]:
    """Averages the members' probabilities. Its state is the tuple of theirs."""

    def step(states: tuple[Any, ...], *inputs: Array) -> tuple[Array, tuple[Any, ...]]:
        results = [member(state, *inputs) for member, state in zip(steps, states, strict=True)]
        log_probs, states = zip(*results, strict=True)
        return mean_probability(log_probs), states

    return step


def with_prefix(
    step: Step[State], prefixes: Int[Array, "batch width"], lengths: Int[Array, " batch"]
) -> Step[State]:
    """Makes each sequence begin with its input's prefix, whose log-probability counts as usual."""

    def forced(state: State, tokens: Array, parents: Array, position: Array) -> tuple[Array, State]:
        log_probs, state = step(state, tokens, parents, position)
        wanted = jnp.take(prefixes, position, axis=1, mode="clip")
        return only(jnp.where(position < lengths, wanted, -1)[:, None], log_probs), state

    return forced


def only(token: Int[Array, "*batch"], scores: Float[Array, "*batch vocab"]) -> Array:
    """Rules out all other tokens, unless `token` is negative."""
    allowed = (token[..., None] < 0) | (jnp.arange(scores.shape[-1]) == token[..., None])
    return jnp.where(allowed, scores, -jnp.inf)
