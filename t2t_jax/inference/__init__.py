"""From a trained model to translations and their scores."""

from t2t_jax.inference.loaded_model import LoadedModel, load_model
from t2t_jax.inference.translator import Attention, Translation, Translator

__all__ = ["Attention", "LoadedModel", "Translation", "Translator", "load_model"]
