"""Greedy search and sampling: each sequence takes one token at a time, and never looks back."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from t2t_jax.decoding.step import Hypotheses, State, Step, checked_step, filled, length_caps
from t2t_jax.errors import require

LogProbs = Float[Array, "batch paths vocab"]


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
    ends = (max_lengths, capacity, start_id, eos_id)
    return _follow(step, state, lambda log_probs, _: log_probs.argmax(-1), 1, *ends)


def sample(
    step: Step[State],
    state: State,
    max_lengths: Int[Array, " batch"],
    keys: Key[Array, " batch"],
    *,
    capacity: int,
    start_id: int,
    eos_id: int,
    num_samples: int = 1,
    temperature: float | Float[Array, ""] = 1.0,
    top_k: int | None = None,
    top_p: float | Float[Array, ""] = 1.0,
) -> Hypotheses:
    """Independent samples for each input, from its own key, scored by their log-probability.

    After the temperature, only the `top_k` likeliest tokens stay, and of those the fewest that
    hold `top_p` of their probability. The temperature and `top_p` may be traced arrays, so that
    one compiled program serves all their values.
    """
    require_samplable(temperature, top_k, top_p)
    require(jax.random.key_data(keys).ndim == 2, "keys must hold one key for each input.")

    def truncated(logits: LogProbs) -> LogProbs:
        best = jax.lax.top_k(logits, min(top_k or logits.shape[-1], logits.shape[-1]))[0]
        probs = jax.nn.softmax(best)
        needed = (jnp.cumsum(probs, -1) - probs < top_p) | (top_p == 1)
        least = best.min(-1, keepdims=True, where=needed, initial=jnp.inf)
        return jnp.where(logits >= least, logits, -jnp.inf)

    def choose(log_probs: LogProbs, position: Array) -> Array:
        logits = log_probs / temperature
        logits = jax.lax.cond(bool(top_k) or top_p < 1, truncated, lambda whole: whole, logits)
        return jax.vmap(jax.random.categorical)(
            jax.vmap(jax.random.fold_in, (0, None))(keys, position), logits
        )

    return _follow(step, state, choose, num_samples, max_lengths, capacity, start_id, eos_id)


def require_samplable(temperature: float | Array, top_k: int | None, top_p: float | Array) -> None:
    if not isinstance(temperature, jax.core.Tracer):
        require(temperature > 0, f"temperature is {temperature}; it must be positive.")
    require(top_k is None or top_k >= 1, f"top_k is {top_k}; it must be at least 1.")
    if not isinstance(top_p, jax.core.Tracer):
        require(0 < top_p <= 1, f"top_p is {top_p}; it must be above 0 and at most 1.")


def _follow(
    step: Step[State],
    state: State,
    choose: Callable[[LogProbs, Array], Int[Array, "batch paths"]],
    paths: int,
    max_lengths: Int[Array, " batch"],
    capacity: int,
    start_id: int,
    eos_id: int,
) -> Hypotheses:
    caps = length_caps(max_lengths, capacity)
    zeros = filled(caps, 0, paths)
    parents = zeros + jnp.arange(paths)

    def advance(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        position, state, last, running, found = loop
        log_probs, state = checked_step(step, state, last, parents, position)
        token = choose(log_probs, position)
        log_prob = jnp.take_along_axis(log_probs, token[:, :, None], axis=2)[:, :, 0]
        found = Hypotheses(
            found.tokens.at[:, :, position].set(token),
            found.lengths + running,
            found.scores + jnp.where(running, log_prob, 0),
        )
        running &= (token != eos_id) & (position + 1 < caps)
        return position + 1, state, token, running, found

    nothing = Hypotheses(filled(caps, 0, paths, capacity), zeros, filled(caps, 0.0, paths))
    start = (jnp.array(0), state, zeros + start_id, zeros < caps, nothing)
    found: Hypotheses = jax.lax.while_loop(lambda loop: loop[3].any(), advance, start)[-1]
    return found
