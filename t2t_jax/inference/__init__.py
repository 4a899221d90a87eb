"""From a trained model to translations and their scores."""

from t2t_jax.inference.alignment.keeper import Annotated
from t2t_jax.inference.alignment.restoring import Word
from t2t_jax.inference.loaded_model import LoadedModel, load_model
from t2t_jax.inference.translator import Attention, Translation, Translator

__all__ = [
    "Annotated",
    "Attention",
    "LoadedModel",
    "Translation",
    "Translator",
    "Word",
    "load_model",
]
