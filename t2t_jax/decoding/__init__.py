"""Search for likely sequences. It sees a model only through a step function."""

from t2t_jax.decoding.beam import beam_search, length_penalty
from t2t_jax.decoding.config import DecodeConfig
from t2t_jax.decoding.sampling import greedy_search, rank_by_expected_utility, sample
from t2t_jax.decoding.step import Hypotheses, Step, ensemble, with_prefix

__all__ = [
    "DecodeConfig",
    "Hypotheses",
    "Step",
    "beam_search",
    "ensemble",
    "greedy_search",
    "length_penalty",
    "rank_by_expected_utility",
    "sample",
    "with_prefix",
]
