"""The Transformer, its configuration and its weights."""

from t2t_jax.model.config import TransformerConfig
from t2t_jax.model.outputs import AttentionWeights, DecoderOutput, EncoderOutput
from t2t_jax.model.transformer import Transformer
from t2t_jax.model.weights import Weights, get_weights, with_weights

__all__ = [
    "AttentionWeights",
    "DecoderOutput",
    "EncoderOutput",
    "Transformer",
    "TransformerConfig",
    "Weights",
    "get_weights",
    "with_weights",
]
