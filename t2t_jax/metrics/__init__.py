"""BLEU and chrF, as sacreBLEU defines them."""

from t2t_jax.metrics.scorer import ScoreConfig, Scorer, Scores

__all__ = ["ScoreConfig", "Scorer", "Scores"]
