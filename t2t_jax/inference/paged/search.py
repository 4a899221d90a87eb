"""Deals the sentences out to one scheduler for each core."""

from collections.abc import Sequence
from typing import NamedTuple

from t2t_jax.decoding import DecodeConfig
from t2t_jax.decoding.config import beam_margin, num_paths
from t2t_jax.decoding.host_beam import HostBeamSearch
from t2t_jax.decoding.padding import round_up
from t2t_jax.decoding.token_rules import TokenRules
from t2t_jax.inference.batching import Found, Ids
from t2t_jax.inference.paged.scheduler import Scheduler, Sentence, cache_bytes, source_length
from t2t_jax.inference.threads import run_side_by_side, useful_threads
from t2t_jax.model import TransformerConfig, Weights
from t2t_jax.model.config import position_limit

_MOST_ROWS = 512  # in a step, which gains nothing from more
_FEWEST_SENTENCES = 16  # of a scheduler; with fewer, its steps would be half empty


class PagedSearch(NamedTuple):
    """The beam search of one model, whose weights are on a CPU."""

    config: TransformerConfig
    weights: Weights
    rules: TokenRules

    def __call__(
        self, sources: Sequence[Ids], prefixes: Sequence[Ids], decode: DecodeConfig, count: int
    ) -> list[Found]:
        beams, margin = num_paths(decode, count), beam_margin(decode, count)
        settings = self.rules.eos_id, beams, decode.length_penalty, count, margin
        limit, sentences = position_limit(self.config), []
        for source, prefix in zip(sources, prefixes, strict=True):
            cap = int(min(max(len(source), len(prefix)) + decode.extra_length, limit))
            sentences.append(Sentence(source, prefix, HostBeamSearch(cap, *settings)))
        if sentences:
            at_once = min(decode.batch_size, _MOST_ROWS // beams, round_up(len(sentences), 1, 8))
            self._run(sentences, beams, beams * at_once)
        return [list(sentence.search.finished) for sentence in sentences]

    def _run(self, sentences: list[Sentence], beams: int, rows: int) -> None:
        ordered = sorted(sentences, key=source_length, reverse=True)
        threads = useful_threads(len(ordered) // _FEWEST_SENTENCES, cache_bytes(self.config, rows))
        # Fixed shares keep the rounding, and so the result, the same from run to run.
        shares = (ordered[first::threads] for first in range(threads))
        run_side_by_side([Scheduler(*self, share, beams, rows).steps() for share in shares])
