"""Searches a part of the vocabulary, since the output layer is two fifths of a step or more.

The model chooses the part itself. It begins to translate a few of the sentences, and the pieces
that it rates highest there stand for the target language.
"""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from t2t_jax.decoding import DecodeConfig
from t2t_jax.decoding.padding import Padded
from t2t_jax.decoding.token_rules import TokenRules
from t2t_jax.inference.batching import Found, Ids
from t2t_jax.inference.paged.search import PagedSearch
from t2t_jax.inference.transposed import with_either_layout
from t2t_jax.model import TransformerConfig, Weights

log = logging.getLogger(__name__)

# With less, choosing the shortlist would cost more than it saves.
FEWEST_SENTENCES, SMALLEST_VOCABULARY = 200, 16_000

_PROBES = 16  # the sentences that the model begins to translate
_PROBE_WIDTH, _PROBE_STEPS = 32, 16  # how many tokens of each it reads, and writes
_EIGHTHS = (4, 5)  # of the vocabulary in a shortlist; three can pass the trial and cost BLEU
# Each half of the probes chooses a trial list for the other. On average they may miss this much.
_MOST_LEFT_OUT = 0.005
_MOST_TAGS = 64  # plain text begins in more ways than that


def search_with_shortlist(
    whole: PagedSearch, sources: Sequence[Ids], prefixes: Sequence[Ids], decode: DecodeConfig
) -> list[Found]:
    """Finds each source's best translation, from a shortlist where that is safe."""
    config = whole.config
    too_small = len(sources) < FEWEST_SENTENCES or config.vocab_size < SMALLEST_VOCABULARY
    unsafe = begin_with_tags(sources) or begin_with_tags(prefixes)
    ids = None if too_small or unsafe else _choose(whole, sources, prefixes)
    log.debug("Searching %s pieces", "all" if ids is None else f"a shortlist of {len(ids):,}")
    if ids is None:
        return whole(sources, prefixes, decode, 1)
    short_prefixes = [np.searchsorted(ids, prefix).tolist() for prefix in prefixes]
    return [
        [(ids[list(tokens)].tolist(), score) for tokens, score in best]
        for best in narrowed(whole, ids)(sources, short_prefixes, decode, 1)
    ]


def begin_with_tags(sentences: Sequence[Ids]) -> bool:
    """Tells whether the sentences may ask for different languages, some of which no probe has.

    Tags and tasks show as a few different tokens at the first place where the sentences differ.
    """
    kinds = (len(set(tokens)) for tokens in itertools.zip_longest(*sentences))
    return next((n <= _MOST_TAGS for n in kinds if n > 1), False)


def narrowed(whole: PagedSearch, ids: Int[np.ndarray, " shortlist"]) -> PagedSearch:
    """Returns the search of a model whose target vocabulary is only `ids`, which are sorted."""
    config, weights, rules = whole
    start_id, eos_id = np.searchsorted(ids, [config.start_id, rules.eos_id]).tolist()
    source_size = config.source_vocab_size or config.vocab_size
    config = dataclasses.replace(
        config, vocab_size=len(ids), source_vocab_size=source_size, start_id=start_id, pad_id=0
    )
    by_target_id = weights.keys() & {"embedding.table", "output_embedding.table", "output_bias"}
    weights = {"source_embedding.table": weights["embedding.table"]} | weights
    weights |= {name: weights[name][ids] for name in by_target_id}
    rules = rules._replace(eos_id=eos_id, banned=rules.banned[ids], blank=rules.blank[ids])
    return PagedSearch(config, weights, rules)


def _choose(
    whole: PagedSearch, sources: Sequence[Ids], prefixes: Sequence[Ids]
) -> Int[np.ndarray, " shortlist"] | None:
    """Returns the smallest shortlist that passes the trial, or None if none does."""
    config, size = whole.config, whole.config.vocab_size
    probes = np.linspace(0, len(sources) - 1, _PROBES, dtype=int)
    source = _padded([sources[i] for i in probes], _PROBE_WIDTH)
    prefix = _padded([prefixes[i] for i in probes], _PROBE_STEPS)
    rating, trial_ratings, trial_masses = map(np.array, _probe(*whole, source, prefix))

    copied = [] if config.source_vocab_size else sources  # names and numbers, for the most part
    needed = list({config.start_id, whole.rules.eos_id, *itertools.chain(*copied, *prefixes)})
    rating[needed] = trial_ratings[:, needed] = np.inf
    worst_first = np.take_along_axis(trial_masses, np.argsort(trial_ratings), 1)
    left_out = np.cumsum(worst_first.mean(0))[::-1]
    sizes = (size * n // 8 for n in _EIGHTHS)
    enough = [n for n in sizes if n >= len(needed) and left_out[n] <= _MOST_LEFT_OUT]
    return np.sort(np.argsort(-rating, kind="stable")[: enough[0]]) if enough else None


def _padded(sentences: Sequence[Ids], width: int) -> Padded:
    """Cuts the end off long sentences, but for their last token."""
    cut = [ids if len(ids) <= width else [*ids[: width - 1], ids[-1]] for ids in sentences]
    tokens = [[*ids, *[0] * (width - len(ids))] for ids in cut]
    return Padded(np.array(tokens, np.int32), np.array(list(map(len, cut)), np.int32))  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=0)
def _probe(
    config: TransformerConfig, weights: Weights, rules: TokenRules, source: Padded, prefix: Padded
) -> tuple[Float[Array, " vocab"], Float[Array, "2 vocab"], Float[Array, "2 vocab"]]:
    """Rates each piece by the first steps of a greedy search.

    Returns:
        The rating by all probes; and for the trial, the rating by each half of them, and the
            piece's mean probability in the other half.
    """
    model = with_either_layout(config, weights)
    step, cache = model.start_decoding(source.tokens, source.segments, capacity=_PROBE_STEPS)

    def advance(state: Any, position: Array) -> tuple[Any, Any]:
        cache, last, ended = state
        log_probs, cache = step(cache, last, jnp.zeros_like(last), position)
        likeliest = rules.visible_text(log_probs, last, position).argmax(-1)
        forced = (position < prefix.lengths)[:, None]
        token = jnp.where(forced, prefix.tokens[:, position, None], likeliest)
        return (cache, token, ended | (token == rules.eos_id)), (log_probs[:, 0], ~ended & ~forced)

    first = jnp.full((_PROBES, 1), config.start_id)
    steps: Any = jax.lax.scan(advance, (cache, first, first < 0), jnp.arange(_PROBE_STEPS))[1]
    log_probs, counted = steps
    centred = log_probs - log_probs.mean(-1, keepdims=True)

    def rating(rows: Array) -> Array:
        # A rare word of the right language has a low mean, but swings more than a foreign one.
        return centred.mean((0, 1), where=rows) + 2 * centred.std((0, 1), where=rows)

    even = jnp.arange(_PROBES)[:, None] % 2 == 0
    halves = counted & even, counted & ~even
    masses = [jnp.exp(log_probs).mean((0, 1), where=half) for half in reversed(halves)]
    return rating(counted), jnp.stack(list(map(rating, halves))), jnp.stack(masses)
