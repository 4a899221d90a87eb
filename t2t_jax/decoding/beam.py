"""Beam search with the paper's length penalty (section 6.1)."""

import math
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from t2t_jax.decoding.step import Hypotheses, State, Step, checked_step, filled, length_caps
from t2t_jax.errors import require

Length = TypeVar("Length", float, Array)


def length_penalty(length: Length, alpha: Length | float) -> Length:
    """((5 + length) / 6)^alpha. A hypothesis scores its log-probability divided by this."""
    return ((5 + length) / 6) ** alpha


class _Search(NamedTuple):
    position: Int[Array, ""]
    state: Any
    # The beams that are still growing.
    tokens: Int[Array, "batch beams capacity"]
    log_probs: Float[Array, "batch beams"]
    parents: Int[Array, "batch beams"]
    finished: Hypotheses


def beam_search(
    step: Step[State],
    state: State,
    max_lengths: Int[Array, " batch"],
    *,
    capacity: int,
    start_id: int,
    eos_id: int,
    beam_size: int = 4,
    alpha: float | Float[Array, ""] = 0.6,
    num_best: int = 1,
    margin: float = math.inf,
) -> Hypotheses:
    """The `num_best` highest-scoring sequences that a beam of this size finds for each input.

    A sequence ends with `eos_id`, or whole at its input's entry in `max_lengths`. `capacity` is a
    static bound on those. Where fewer sequences exist, the rest score -inf.

    A finite `margin` makes the search approximate. It drops a beam whose log-probability is further
    than that behind the best, or that would not win if it ended at once.
    """
    require(num_best <= beam_size, f"{num_best} best need a beam_size of at least {num_best}.")
    caps = length_caps(max_lengths, capacity)
    batch = len(caps)

    def any_alive(search: _Search) -> Bool[Array, ""]:
        return (search.log_probs > -jnp.inf).any()

    def advance(search: _Search) -> _Search:
        position, length = search.position, search.position + 1
        last = jnp.where(position == 0, start_id, search.tokens[:, :, position - 1])
        next_log_probs, state = checked_step(step, search.state, last, search.parents, position)
        vocab = next_log_probs.shape[-1]

        # Each beam can end in one way only, so twice the beam leaves enough that go on.
        extended = (search.log_probs[:, :, None] + next_log_probs).reshape(batch, -1)
        log_probs, choices = jax.lax.top_k(extended, min(2, vocab) * beam_size)
        parents, token = jnp.divmod(choices, vocab)
        tokens = pick_beams(search.tokens, parents).at[:, :, position].set(token)
        ends = (token == eos_id) | (length >= caps)

        scores = jnp.where(ends, log_probs / length_penalty(length, alpha), -jnp.inf)
        candidates = Hypotheses(tokens, jnp.full_like(token, length), scores)
        pool = jax.tree.map(lambda *both: jnp.concatenate(both, 1), search.finished, candidates)
        best = jax.lax.top_k(pool.scores, num_best)[1]
        finished = jax.tree.map(lambda x: pick_beams(x, best), pool)

        # A log-probability can only fall, so the largest penalty still ahead bounds the score.
        largest_penalty = length_penalty(length + 1, alpha)
        if margin == math.inf:
            largest_penalty = jnp.maximum(largest_penalty, length_penalty(caps, alpha))
        hopeful = log_probs / largest_penalty > finished.scores[:, -1:]
        going_on = ~ends & hopeful & (log_probs >= log_probs[:, :1] - margin)
        log_probs, alive = jax.lax.top_k(jnp.where(going_on, log_probs, -jnp.inf), beam_size)
        return _Search(
            length,
            state,
            pick_beams(tokens, alive),
            log_probs,
            pick_beams(parents, alive),
            finished,
        )

    start = _Search(
        position=jnp.array(0),
        state=state,
        tokens=filled(caps, 0, beam_size, capacity),
        # The beams start out alike, so only the first is alive.
        log_probs=jnp.where((jnp.arange(beam_size) == 0) & (caps > 0), 0.0, -jnp.inf),
        parents=filled(caps, 0, beam_size),
        finished=Hypotheses(
            filled(caps, 0, num_best, capacity),
            filled(caps, 0, num_best),
            filled(caps, -jnp.inf, num_best),
        ),
    )
    return jax.lax.while_loop(any_alive, advance, start).finished


def pick_beams(x: Array, beams: Int[Array, "batch picked"]) -> Array:
    return jax.vmap(lambda row, indices: row[indices])(x, beams)
