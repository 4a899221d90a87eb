"""Greedy search: the likeliest token at every position."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from t2t_jax.decoding.step import Hypotheses, State, Step


def greedy_search(
    step: Step[State],
    state: State,
    max_lengths: Int[Array, " batch"],
    *,
    capacity: int,
    start_id: int,
    eos_id: int,
) -> Hypotheses:
    """One hypothesis per input, scored by its log-probability. Arguments are `beam_search`'s."""
    caps = jnp.minimum(max_lengths, capacity)[:, None]
    zeros = jnp.zeros_like(caps)

    def advance(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        position, state, last, running, found = loop
        log_probs, state = step(state, last, zeros, position)
        token = log_probs.argmax(-1)
        found = Hypotheses(
            found.tokens.at[:, :, position].set(token),
            found.lengths + running,
            found.scores + jnp.where(running, log_probs.max(-1), 0),
        )
        running &= (token != eos_id) & (position + 1 < caps)
        return position + 1, state, token, running, found

    nothing = Hypotheses(jnp.zeros((*caps.shape, capacity), int), zeros, jnp.zeros(caps.shape))
    start = (jnp.array(0), state, zeros + start_id, caps > 0, nothing)
    found: Hypotheses = jax.lax.while_loop(lambda loop: loop[3].any(), advance, start)[-1]
    return found
