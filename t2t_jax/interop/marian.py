"""Reads and writes Hugging Face's Marian, the format of the OPUS-MT models."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from t2t_jax.data.vocabulary import LANGUAGE_TAG, Tokenizer, Vocabulary
from t2t_jax.errors import require, require_choice
from t2t_jax.interop.hub import Tensors, read_settings
from t2t_jax.interop.weight_table import imported, take, torch_layout, torch_name
from t2t_jax.layers import sinusoids
from t2t_jax.model import TransformerConfig
from t2t_jax.settings import from_dict
from t2t_jax.storage.model_folder import ModelSpec

_NAMES = {
    r"^(en|de)coder": r"model.\1coder",
    r"self_attention_residual\.norm": "self_attn_layer_norm",
    r"cross_attention_residual\.norm": "encoder_attn_layer_norm",
    r"feed_forward_residual\.norm": "final_layer_norm",
    r"feed_forward\.inner": "fc1",
    r"feed_forward\.output": "fc2",
    r"self_attention": "self_attn",
    r"cross_attention": "encoder_attn",
    r"\.query": ".q_proj",
    r"\.key": ".k_proj",
    r"\.value": ".v_proj",
    r"\.output": ".out_proj",
    r"\.(kernel|scale)$": ".weight",
    r"^output_bias": "final_logits_bias",
}
_SHARED, _OUTPUT = "model.shared.weight", "lm_head.weight"
_SOURCE, _TARGET = (f"model.{side}.embed_tokens.weight" for side in ("encoder", "decoder"))
_POSITIONS = [f"model.{side}.embed_positions.weight" for side in ("encoder", "decoder")]
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "silu": "swish",
    "swish": "swish",
}
_NORM_EPSILON = 1e-5  # fixed in transformers
_MAX_POSITIONS = 2048


def read_weights(theirs: dict[str, Any], tensors: Tensors) -> tuple[TransformerConfig, Tensors]:
    for size in ("attention_heads", "ffn_dim"):
        require(
            theirs[f"encoder_{size}"] == theirs[f"decoder_{size}"],
            f"encoder_{size} and decoder_{size} differ, which this model cannot express.",
        )
    require_choice("activation_function", theirs["activation_function"], _ACTIVATIONS)
    shared = theirs.get("share_encoder_decoder_embeddings", True)
    ours = {
        "vocab_size": theirs["vocab_size" if shared else "decoder_vocab_size"],
        "source_vocab_size": None if shared else theirs["vocab_size"],
        "pad_id": theirs["pad_token_id"],
        "start_id": theirs["decoder_start_token_id"],  # in OPUS-MT the padding, whose vector is 0
        "num_encoder_layers": theirs["encoder_layers"],
        "num_decoder_layers": theirs["decoder_layers"],
        "d_model": theirs["d_model"],
        "d_ff": theirs["encoder_ffn_dim"],
        "num_heads": theirs["encoder_attention_heads"],
        "dropout": theirs["dropout"],
        "attention_dropout": theirs["attention_dropout"],
        "activation_dropout": theirs["activation_dropout"],
        "activation": _ACTIVATIONS[theirs["activation_function"]],
        "norm_epsilon": _NORM_EPSILON,
        "output_bias": True,
    }
    config = from_dict(TransformerConfig, ours)
    order = _sines_first(config.d_model)
    for name in tensors.keys() & _POSITIONS:
        expected = sinusoids(np.arange(len(tensors[name])), config.d_model)[:, order]  # type: ignore[arg-type]
        require(
            tensors[name].shape == expected.shape and np.allclose(tensors[name], expected, 0, 0.01),
            f"The weight {name} is not Marian's fixed table of sinusoids.",
        )

    tied = [_TARGET, _SHARED] if theirs.get("tie_word_embeddings", True) else []
    scale = 1 if theirs["scale_embedding"] else config.d_model**-0.5
    source, target = (take(tensors, name, _SHARED) * scale for name in (_SOURCE, _TARGET))
    embeddings = source, target, take(tensors, _OUTPUT, *tied)
    bias = tensors.get("final_logits_bias", np.zeros(config.vocab_size, np.float32)).reshape(-1)
    used = {_SHARED, _SOURCE, _TARGET, _OUTPUT, *_POSITIONS}
    tensors = tensors | {"final_logits_bias": bias}
    config, weights = imported(_NAMES, config, tensors, embeddings, used)
    return config, _reordered(weights, np.argsort(order))


def read_vocabulary(folder: epath.Path) -> Vocabulary:
    separate = read_settings(folder / "tokenizer_config.json", optional=True).get("separate_vocabs")
    tokenizers = []
    for side, file in (("source", "vocab"), ("target", "target_vocab" if separate else "vocab")):
        ids = read_settings(folder / f"{file}.json")
        tokenizer = Tokenizer.load(folder / f"{side}.spm").renumbered(ids)
        tokenizers.append(tokenizer.reserving(list(filter(LANGUAGE_TAG.fullmatch, ids))))
    return Vocabulary(*tokenizers)


def inexpressible(config: TransformerConfig) -> list[str]:
    """Returns the keys whose values keep a model out of this format."""
    fixed = {
        "pre_norm": False,
        "norm": "layer",
        "use_bias": True,
        "scaled_attention": True,
        "gated_activation": False,
        "positions": "sinusoidal",
    }
    keys = [key for key, value in fixed.items() if getattr(config, key) != value]
    head = config.d_model / config.num_heads
    keys += [key for key in ("d_k", "d_v") if getattr(config, key) not in (None, head)]
    # Beside the variance of about 1 that reaches a post-norm, a smaller one makes no difference.
    return keys + ["norm_epsilon"] * (config.norm_epsilon > _NORM_EPSILON)


def write(folder: Path, spec: ModelSpec, weights: Tensors) -> None:
    (settings, vocabulary), config = spec, spec.settings.model
    weights = _reordered(weights, _sines_first(config.d_model))
    target = weights.pop("embedding.table")
    shared = "source_embedding.table" not in weights
    tables = {_SHARED: target} if shared else {_TARGET: target}
    for ours, theirs in (("source_embedding.table", _SOURCE), ("output_embedding.table", _OUTPUT)):
        if ours in weights:
            tables[theirs] = weights.pop(ours)
    weights["output_bias"] = weights.get("output_bias", np.zeros_like(target[:, 0]))[None]
    tensors = tables | {torch_name(_NAMES, n): torch_layout(n, w) for n, w in weights.items()}
    safetensors.numpy.save_file(
        {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )

    tokens = vocabulary.target
    ids = {
        "decoder_start_token_id": config.start_id,
        "eos_token_id": tokens.eos_id,
        "pad_token_id": tokens.pad_id,
        "forced_eos_token_id": None,
    }
    separate = vocabulary.source.pieces != tokens.pieces
    files = {
        "config": _their_config(config, shared) | ids,
        "generation_config": ids
        | {
            "num_beams": settings.decode.beam_size,
            "max_length": 512,
            "bad_words_ids": [[token] for token in tokens.banned_ids],
        },
        "tokenizer_config": {
            "tokenizer_class": "MarianTokenizer",
            "source_lang": settings.source_lang,
            "target_lang": settings.target_lang,
            "separate_vocabs": separate,
            "clean_up_tokenization_spaces": False,
            "unk_token": tokens.pieces[tokens.unk_id],
            "eos_token": tokens.pieces[tokens.eos_id],
            "pad_token": tokens.pieces[tokens.pad_id],
            "added_tokens_decoder": _tags_without_a_space(vocabulary.source),
        },
        "vocab": vocabulary.source.ids,
    } | ({"target_vocab": tokens.ids} if separate else {})
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2))


def _tags_without_a_space(tokenizer: Tokenizer) -> dict[int, dict[str, Any]]:
    """Makes transformers drop the space after a tag, which our vocabularies would keep."""
    tags = tokenizer.tags if tokenizer.needs_tag else ()
    return {tokenizer.ids[tag]: {"content": tag, "rstrip": True, "special": False} for tag in tags}


def _their_config(config: TransformerConfig, shared: bool) -> dict[str, Any]:
    stacks = {
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in (
            ("layers", getattr(config, f"num_{side}_layers")),
            ("attention_heads", config.num_heads),
            ("ffn_dim", config.d_ff),
        )
    }
    return stacks | {
        "model_type": "marian",
        "architectures": ["MarianMTModel"],
        "vocab_size": config.source_vocab_size or config.vocab_size,
        "decoder_vocab_size": config.vocab_size,
        "share_encoder_decoder_embeddings": shared,
        "tie_word_embeddings": config.tie_embeddings,
        "scale_embedding": True,
        "max_position_embeddings": _MAX_POSITIONS,
        "d_model": config.d_model,
        "activation_function": {o: t for t, o in _ACTIVATIONS.items()}[config.activation],
        "dropout": config.dropout,
        "attention_dropout": config.attention_dropout,
        "activation_dropout": config.activation_dropout,
    }


def _sines_first(d_model: int) -> np.ndarray:
    """Returns Marian's order of features: all sines, then all cosines. The paper alternates."""
    return np.r_[0:d_model:2, 1:d_model:2]


def _reordered(weights: Tensors, order: np.ndarray) -> Tensors:
    """Returns the same model, with the d_model features between its sub-layers in another order."""

    def reorder(name: str, weight: np.ndarray) -> np.ndarray:
        if name.endswith(("table", "output.kernel", "output.bias")) or ".norm." in name:
            return weight[..., order]
        return weight[order] if name.endswith("kernel") else weight

    return {name: reorder(name, weight) for name, weight in weights.items()}
