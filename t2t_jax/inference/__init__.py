"""From a trained model to translations and their scores."""

from t2t_jax.inference.translator import Translator

__all__ = ["Translator"]
