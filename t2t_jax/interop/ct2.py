"""Writes CTranslate2's format, through its own model specification."""

from pathlib import Path
from typing import Any

import numpy as np

from t2t_jax.errors import UserError
from t2t_jax.interop.hub import Tensors
from t2t_jax.layers import sinusoids
from t2t_jax.layers.attention import head_sizes
from t2t_jax.model import TransformerConfig
from t2t_jax.storage.model_folder import ModelSpec

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}
# CTranslate2 fuses the projections that have the same input.
_FUSED = {
    "self_attention": [("query", "key", "value"), ("output",)],
    "cross_attention": [("query",), ("key", "value"), ("output",)],
}
_MAX_POSITIONS = 2048
_NEVER = -1e4  # as the logit of a token that we ban


def inexpressible(config: TransformerConfig) -> list[str]:
    """Returns the keys whose values keep a model out of this format."""
    d_k, d_v = head_sizes(config.d_model, config.num_heads, config.d_k, config.d_v)
    return ["d_k", "d_v"] * (d_k != d_v)


def write(folder: Path, spec: ModelSpec, weights: Tensors, int8: bool = False) -> None:
    try:
        from ctranslate2 import specs
    except ImportError as error:
        raise UserError(
            "This format needs CTranslate2. Install t2t-jax with its extra `export`."
        ) from error
    config, vocabulary = spec.settings.model, spec.vocabulary
    shared = {
        "num_heads": config.num_heads,
        "head_dim": head_sizes(config.d_model, config.num_heads, config.d_k, config.d_v)[0],
        "pre_norm": config.pre_norm,
        "activation": specs.Activation[_ACTIVATIONS[config.activation]],
        "ffn_glu": config.gated_activation,
        "rms_norm": config.norm == "rms",
        "relative_attention_bias": config.positions == "relative",
    }
    encoder = specs.TransformerEncoderSpec(config.num_encoder_layers, **shared)
    decoder = specs.TransformerDecoderSpec(config.num_decoder_layers, **shared)
    filler = _Filler(config, weights)
    filler.stack(encoder, "encoder")
    filler.stack(decoder, "decoder")

    target = weights["embedding.table"]
    encoder.embeddings[0].weight = source = weights.get("source_embedding.table", target)
    decoder.embeddings.weight = target
    decoder.projection.weight = weights.get("output_embedding.table", target)
    banned = vocabulary.target.banned(len(target))
    decoder.projection.bias = np.where(banned, np.float32(_NEVER), weights.get("output_bias", 0))

    model = specs.TransformerSpec(encoder, decoder)
    pieces = _padded(vocabulary.target.pieces, len(target))
    model.register_source_vocabulary(_padded(vocabulary.source.pieces, len(source)))
    model.register_target_vocabulary(pieces)
    model.config.layer_norm_epsilon = config.norm_epsilon
    model.config.add_source_eos = True
    model.config.unk_token = pieces[vocabulary.target.unk_id]
    model.config.eos_token = pieces[vocabulary.target.eos_id]
    model.config.bos_token = model.config.decoder_start_token = pieces[config.start_id]
    model.validate()
    model.optimize("int8" if int8 else None)
    model.save(str(folder))


def _padded(pieces: list[str], size: int) -> list[str]:
    """A table may have more rows than the vocabulary has pieces."""
    return pieces + [f"<unused_{token}>" for token in range(len(pieces), size)]


class _Filler:
    def __init__(self, config: TransformerConfig, weights: Tensors) -> None:
        self.config, self.weights = config, weights

    def stack(self, spec: Any, name: str) -> None:
        config = self.config
        if config.positions == "sinusoidal":  # CTranslate2's own table is not the paper's
            table = sinusoids(np.arange(_MAX_POSITIONS), config.d_model)  # type: ignore[arg-type]
            spec.position_encodings.encodings = np.asarray(table)
        elif config.positions == "learned":
            learned = self.weights["position_embedding.table"]
            spec.position_encodings.encodings = learned * config.d_model**0.5
        if config.pre_norm:
            self.norm(spec.layer_norm, f"{name}.final_norm")
        for index, layer in enumerate(spec.layer):
            path = f"{name}.layers.{index}"
            self.attention(layer.self_attention, path, "self_attention")
            if config.positions == "relative":
                bias = self.weights[f"{name}.position_bias.by_bucket"]
                layer.self_attention.relative_attention_bias = bias
                layer.self_attention.relative_attention_max_distance = np.int32(
                    config.relative_distance
                )
            if name == "decoder":
                self.attention(layer.attention, path, "cross_attention")
            self.norm(layer.ffn.layer_norm, f"{path}.feed_forward_residual.norm")
            self.linear(layer.ffn.linear_0, f"{path}.feed_forward.inner")
            self.linear(layer.ffn.linear_1, f"{path}.feed_forward.output")
            if config.gated_activation:
                self.linear(layer.ffn.linear_0_noact, f"{path}.feed_forward.gated")

    def attention(self, spec: Any, layer: str, kind: str) -> None:
        self.norm(spec.layer_norm, f"{layer}.{kind}_residual.norm")
        for linear, parts in zip(spec.linear, _FUSED[kind], strict=True):
            self.linear(linear, *(f"{layer}.{kind}.{part}" for part in parts))
        if not self.config.scaled_attention:
            spec.queries_scale = 1.0

    def linear(self, spec: Any, *names: str) -> None:
        spec.weight = np.concatenate([self.weights[f"{name}.kernel"].T for name in names])
        if self.config.use_bias:
            spec.bias = np.concatenate([self.weights[f"{name}.bias"] for name in names])

    def norm(self, spec: Any, name: str) -> None:
        spec.gamma = self.weights[f"{name}.scale"]
        if self.config.norm == "layer":
            spec.beta = self.weights.get(f"{name}.bias", np.zeros_like(spec.gamma))
