"""Reads and writes T5 of version 1.0 or 1.1. mT5 and MADLAD-400 are of version 1.1."""

import functools

from etils import epath

from t2t_jax.errors import require_choice
from t2t_jax.interop.families import t5_tokenizers
from t2t_jax.interop.families.generation import generation_settings, special_ids
from t2t_jax.interop.families.t5_tokenizers import read_vocabulary as read_vocabulary
from t2t_jax.interop.families.weight_table import (
    Embeddings,
    are_equal,
    exported,
    imported,
    scaled,
    take,
)
from t2t_jax.interop.hub import SAFETENSORS, Settings, write_settings
from t2t_jax.model import TransformerConfig
from t2t_jax.settings import from_dict
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.storage.tensors import StoredWeights, write_tensors

_NAMES = {
    r"position_bias\.by_bucket": "layers.0.self_attention.relative_attention_bias.weight",
    r"\.layers\.": ".block.",
    r"^(encoder.*)feed_forward": r"\1layer.1.DenseReluDense",
    r"feed_forward": "layer.2.DenseReluDense",
    r"self_attention": "layer.0.SelfAttention",
    r"cross_attention": "layer.1.EncDecAttention",
    r"\w+_residual\.norm": "layer_norm",
    r"final_norm": "final_layer_norm",
    r"Attention\.(q)uery|Attention\.(k)ey|Attention\.(v)alue|Attention\.(o)utput": (
        r"Attention.\1\2\3\4"
    ),
    r"\.output\.": ".wo.",
    r"\.(kernel|scale)$": ".weight",
}
_PLAIN, _GATED = {"inner": "wi"}, {"inner": "wi_0", "gated": "wi_1"}
_SHARED = "shared.weight"
_TABLES = Embeddings("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")
# Early conversions hold this weight, which the model never reads.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gated-relu": "relu",
    "gated-gelu": "gelu_tanh",
    "gated-silu": "swish",
}


def read_config(theirs: Settings) -> TransformerConfig:
    feed_forward = theirs.get("feed_forward_proj", "relu")
    require_choice("feed_forward_proj", feed_forward, _ACTIVATIONS)
    dropout = theirs.get("dropout_rate", 0.1)
    ours = {
        "vocab_size": theirs["vocab_size"],
        "pad_id": theirs.get("pad_token_id", 0),
        "start_id": theirs.get("decoder_start_token_id") or 0,
        "num_encoder_layers": theirs["num_layers"],
        "num_decoder_layers": theirs.get("num_decoder_layers") or theirs["num_layers"],
        "d_model": theirs["d_model"],
        "d_ff": theirs["d_ff"],
        "num_heads": theirs["num_heads"],
        "d_k": theirs["d_kv"],
        "d_v": theirs["d_kv"],
        "dropout": dropout,
        "attention_dropout": dropout,
        "activation_dropout": dropout,
        "activation": _ACTIVATIONS[feed_forward],
        "gated_activation": feed_forward.startswith("gated"),
        "pre_norm": True,
        "norm": "rms",
        "norm_epsilon": theirs.get("layer_norm_epsilon", 1e-6),
        "use_bias": False,
        "scaled_attention": False,
        "positions": "relative",
        "relative_buckets": theirs.get("relative_attention_num_buckets", 32),
        "relative_distance": theirs.get("relative_attention_max_distance", 128),
        "tie_embeddings": _scales_logits(theirs),
    }
    return from_dict(TransformerConfig, ours)


def _scales_logits(theirs: Settings) -> bool:
    """Returns whether the logits are divided by sqrt(d_model), as in version 1.0."""
    is_tied = theirs.get("tie_word_embeddings", True) and theirs["model_type"] == "t5"
    return bool(theirs.get("scale_decoder_outputs", is_tied))


def read_weights(
    theirs: Settings, tensors: StoredWeights
) -> tuple[TransformerConfig, StoredWeights]:
    config = read_config(theirs)
    source, target = (take(tensors, x, _SHARED, *_TABLES[:2], _SHARED) for x in _TABLES[:2])
    is_tied = theirs.get("tie_word_embeddings", True) and _TABLES.output not in tensors
    output = target if is_tied else take(tensors, _TABLES.output)
    # We multiply embeddings by sqrt(d_model), and T5 does not.
    # A tied table stays one object, so that it need not be read to be compared with itself.
    smaller = functools.cache(lambda table: scaled(table, config.d_model**-0.5))
    output = smaller(output) if _scales_logits(theirs) else output
    embeddings = Embeddings(smaller(source), smaller(target), output)
    return imported(_names(config), config, tensors, embeddings, [*_TABLES, _SHARED, _UNUSED])


def _names(config: TransformerConfig) -> dict[str, str]:
    return _NAMES | (_GATED if config.gated_activation else _PLAIN)


def inexpressible(config: TransformerConfig) -> list[str]:
    """Returns no key, since only a model that came from this format is written in it."""
    return []


def write(folder: epath.Path, spec: ModelSpec, weights: StoredWeights) -> None:
    config, family = spec.settings.model, spec.settings.family
    tensors, (source, target, output) = exported(_names(config), weights)
    tied, scale = source is target is output, config.d_model**0.5
    tensors[_SHARED] = scaled(source, scale)
    if not are_equal(source, target):  # as after fine-tuning a model of version 1.1
        tensors |= {_TABLES.source: tensors[_SHARED], _TABLES.target: scaled(target, scale)}
    if not tied:
        tensors[_TABLES.output] = output
    write_tensors(folder / SAFETENSORS, tensors, {"format": "pt"})

    kinds = {(ours, x.startswith("gated")): x for x, ours in _ACTIVATIONS.items()}
    own = {
        "model_type": family,
        "architectures": [f"{family.upper()}ForConditionalGeneration"],
        "vocab_size": config.vocab_size,
        "num_layers": config.num_encoder_layers,
        "num_decoder_layers": config.num_decoder_layers,
        "d_model": config.d_model,
        "d_ff": config.d_ff,
        "num_heads": config.num_heads,
        "d_kv": config.d_k,
        "dropout_rate": config.dropout,
        "feed_forward_proj": kinds[config.activation, config.gated_activation],
        "layer_norm_epsilon": config.norm_epsilon,
        "relative_attention_num_buckets": config.relative_buckets,
        "relative_attention_max_distance": config.relative_distance,
        "tie_word_embeddings": tied,
    }
    t5_tokenizers.write(folder, spec.vocabulary.target)
    settings = own | special_ids(spec)
    write_settings(folder, config=settings, generation_config=generation_settings(spec))
