"""The beam search of `beam.py` for one sentence, in plain Python. The caller runs the model."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from t2t_jax.decoding.beam import length_penalty


class Beam(NamedTuple):
    log_prob: float
    tokens: tuple[int, ...]
    state: int  # the beam's decoder state, which only the caller interprets


class HostBeamSearch:
    """A search with the results of `beam_search` or, with a beam size of 1, `greedy_search`.

    Beams that cannot change the result are dropped from `alive`, so no work is spent on them.
    """

    def __init__(
        self, cap: int, eos_id: int, beam_size: int, alpha: float, num_best: int, margin: float
    ) -> None:
        self.alive = [Beam(0.0, (), 0)]
        self.finished: list[tuple[tuple[int, ...], float]] = []  # with their scores, best first
        self.length = 0
        self._max_length, self._eos_id, self._beam_size = cap, eos_id, beam_size
        self._alpha, self._num_best, self._margin = alpha * (beam_size > 1), num_best, margin

    @staticmethod
    def choices(beam_size: int) -> int:
        """Returns how many of each beam's likeliest next tokens `advance` needs."""
        return 2 * beam_size if beam_size > 1 else 1

    def advance(self, results: Iterable[tuple[Sequence[float], Sequence[int], int]]) -> None:
        """Extends the beams by one token, given (log-probabilities, tokens, state) for each."""
        candidates = [
            (beam.log_prob + log_prob, token, beam.tokens, state)
            for beam, (log_probs, tokens, state) in zip(self.alive, results, strict=True)
            for log_prob, token in zip(log_probs, tokens, strict=True)
            if log_prob > -math.inf
        ]
        candidates.sort(key=lambda candidate: -candidate[0])
        self.length += 1
        continuing = []
        for log_prob, token, prefix, state in candidates[: self.choices(self._beam_size)]:
            if token == self._eos_id or self.length >= self._max_length:
                score = log_prob / length_penalty(self.length, self._alpha)
                self.finished.append(((*prefix, token), score))
            elif log_prob >= candidates[0][0] - self._margin:
                continuing.append(Beam(log_prob, (*prefix, token), state))
        self.finished = sorted(self.finished, key=lambda found: -found[1])[: self._num_best]

        to_beat = self.finished[-1][1] if len(self.finished) == self._num_best else -math.inf
        ends = [self.length + 1] + [self._max_length] * (self._margin == math.inf)
        largest_penalty = max(length_penalty(end, self._alpha) for end in ends)
        self.alive = [
            b for b in continuing[: self._beam_size] if b.log_prob / largest_penalty > to_beat
        ]
