"""Search for likely sequences. It sees a model only through a step function."""

from t2t_jax.decoding.beam import beam_search, length_penalty
from t2t_jax.decoding.combinators import ensemble, with_prefix
from t2t_jax.decoding.config import DecodeConfig
from t2t_jax.decoding.mbr import rank_by_expected_utility
from t2t_jax.decoding.sampling import greedy_search, sample
from t2t_jax.decoding.step import Hypotheses, Step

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
