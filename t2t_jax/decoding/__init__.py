"""Search for likely sequences. It sees a model only through a step function."""

from t2t_jax.decoding.beam import beam_search, length_penalty
from t2t_jax.decoding.config import DecodeConfig
from t2t_jax.decoding.greedy import greedy_search
from t2t_jax.decoding.step import Hypotheses, Step

__all__ = ["DecodeConfig", "Hypotheses", "Step", "beam_search", "greedy_search", "length_penalty"]
