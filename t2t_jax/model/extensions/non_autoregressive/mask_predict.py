"""Mask-predict (Ghazvininejad et al. 2019): all tokens at once, then the doubtful ones again."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Tokens = Int[Array, "batch width"]
# From sequences with blanks to the likeliest token for each position, and its log-probability.
Fill = Callable[[Tokens], tuple[Tokens, Float[Array, "batch width"]]]


def mask_predict(
    fill: Fill,
    lengths: Int[Array, " batch"],
    *,
    width: int,
    rounds: int,
    blank_id: int,
    eos_id: int,
) -> tuple[Tokens, Float[Array, " batch"]]:
    """Returns sequences of these lengths, which count the end token, and their mean log P.

    Of N words, round r of R (from 0) predicts the N (R - r) / R that are least likely so far.
    """
    words, index = jnp.maximum(lengths - 1, 0)[:, None], jnp.arange(width)
    is_word = index < words

    def refine(r: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        tokens, log_probs = best
        rank = jnp.where(is_word, log_probs, jnp.inf).argsort(1).argsort(1)
        blank = rank < words * (rounds - r) // rounds
        new_tokens, new_log_probs = fill(jnp.where(blank, blank_id, tokens))
        return jnp.where(blank, new_tokens, tokens), jnp.where(blank, new_log_probs, log_probs)

    start = jnp.where(index == words, eos_id, blank_id).astype(int), jnp.zeros_like(is_word, float)
    tokens, log_probs = jax.lax.fori_loop(0, rounds, refine, start)
    return tokens, log_probs.sum(1) / jnp.maximum(words[:, 0], 1)
