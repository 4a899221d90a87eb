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
    """Returns ((5 + length) / 6)^alpha, by which a hypothesis's log-probability is divided.

    The length counts the end token. An alpha of 0 turns it off, and more favours longer hypotheses.

    >>> length_penalty(7.0, alpha=1.0)
    2.0
    """
    return ((5 + length) / 6) ** alpha


class _SearchState(NamedTuple):
    position: Int[Array, ""]
    state: Any
    # The live beams, which have not finished yet.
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
    """Finds the highest-scoring hypotheses for each input by beam search.

    Args:
        step: The model, as a function that scores each beam's next token.
        state: The step's initial state.
        max_lengths: Each input's limit in tokens. A hypothesis that reaches it counts as finished.
        capacity: A static upper bound on `max_lengths`, and the length of the result's token axis.
        start_id: The token that the step receives at position 0.
        eos_id: The token that finishes a hypothesis.
        beam_size: The number of live hypotheses per input.
        alpha: The exponent of `length_penalty`.
        num_best: The number of hypotheses to return per input, at most `beam_size`.
        margin: If finite, makes the search approximate. It prunes a beam whose log-probability is
            more than this below the best, or that would not win if it ended at the next step.

    Returns:
        `num_best` hypotheses per input, best first, scored by log-probability divided by the length
            penalty. If fewer exist, the rest score -inf.

    In this Markov chain, the likeliest first token does not begin the likeliest sequence:

    >>> chain = jnp.log(jnp.array([[0.0, 0.6, 0.4], [0.4, 0.3, 0.3], [1.0, 0.0, 0.0]]))
    >>> def step(state, tokens, parents, position):
    ...     return chain[tokens], state
    >>> best = beam_search(step, None, jnp.array([2]), capacity=2, start_id=0, eos_id=0)
    >>> best.tokens.tolist()
    [[[2, 0]]]
    """
    require(num_best <= beam_size, f"{num_best} best need a beam_size of at least {num_best}.")
    caps = length_caps(max_lengths, capacity)
    batch = len(caps)

    def any_alive(search: _SearchState) -> Bool[Array, ""]:
        return (search.log_probs > -jnp.inf).any()

    def advance(search: _SearchState) -> _SearchState:
        position, length = search.position, search.position + 1
        last = jnp.where(position == 0, start_id, search.tokens[:, :, position - 1])
        next_log_probs, state = checked_step(step, search.state, last, search.parents, position)
        vocab = next_log_probs.shape[-1]

        # Each beam has only one end token, so 2 * beam_size candidates leave enough live ones.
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
        can_win = log_probs / largest_penalty > finished.scores[:, -1:]
        continues = ~ends & can_win & (log_probs >= log_probs[:, :1] - margin)
        log_probs, alive = jax.lax.top_k(jnp.where(continues, log_probs, -jnp.inf), beam_size)
        return _SearchState(
            length,
            state,
            pick_beams(tokens, alive),
            log_probs,
            pick_beams(parents, alive),
            finished,
        )

    start = _SearchState(
        position=jnp.array(0),
        state=state,
        tokens=filled(caps, 0, beam_size, capacity),
        # The beams start out identical, so only the first is alive.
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
    """Gathers the given beams from axis 1 of `x`, separately for each input."""
    return jax.vmap(lambda row, indices: row[indices])(x, beams)
