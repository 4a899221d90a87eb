"""From a trained model to translations and their scores."""

from t2t_jax.inference.translator import Translation, Translator

__all__ = ["Translation", "Translator"]
