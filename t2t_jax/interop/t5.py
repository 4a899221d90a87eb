"""Reads Hugging Face's T5, of version 1.0 or 1.1."""

import base64
from typing import Any

from etils import epath

from t2t_jax.data.vocabulary import Tokenizer, Vocabulary
from t2t_jax.errors import require, require_choice
from t2t_jax.interop.hub import Tensors, read_settings
from t2t_jax.interop.weight_table import imported, take
from t2t_jax.model import TransformerConfig
from t2t_jax.settings import from_dict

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
_TABLES = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
# Early conversions hold this weight, which the model never reads.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gated-relu": "relu",
    "gated-gelu": "gelu_tanh",
    "gated-silu": "swish",
}


def read_weights(theirs: dict[str, Any], tensors: Tensors) -> tuple[TransformerConfig, Tensors]:
    """Converts a T5's config.json and tensors to our config and weights."""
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
    }
    config = from_dict(TransformerConfig, ours)
    # We multiply embeddings by sqrt(d_model), where version 1.0 divides the logits by it.
    tied = theirs.get("tie_word_embeddings", True)
    scale = config.d_model**-0.5
    source, target = (take(tensors, name, "shared.weight") * scale for name in _TABLES[:2])
    output = take(tensors, _TABLES[2], *["shared.weight"] * tied)
    output = output * scale if theirs.get("scale_decoder_outputs", tied) else output
    names = _NAMES | (_GATED if config.gated_activation else _PLAIN)
    used = {*_TABLES, "shared.weight", _UNUSED}
    return imported(names, config, tensors, (source, target, output), used)


def read_vocabulary(folder: epath.Path) -> Vocabulary:
    if (folder / "spiece.model").exists():
        tokenizer = Tokenizer.load(folder / "spiece.model")
    else:  # transformers 5 saves nothing else
        tokenizer = Tokenizer(_as_sentencepiece(read_settings(folder / "tokenizer.json")))
    tokenizer = tokenizer.extended(_added_tokens(folder, tokenizer.size))
    return Vocabulary(tokenizer, tokenizer)


def _added_tokens(folder: epath.Path, first: int) -> dict[str, int]:
    """Returns the added tokens with ids from `first` on, from any file that may list them.

    Different versions of transformers put them in three different files.
    """
    listed, fast, slow = (
        read_settings(folder / f"{name}.json", optional=True)
        for name in ("added_tokens", "tokenizer", "tokenizer_config")
    )
    added = listed | {token["content"]: token["id"] for token in fast.get("added_tokens", [])}
    added |= {x["content"]: int(n) for n, x in slow.get("added_tokens_decoder", {}).items()}
    require(
        all(text and isinstance(token, int) and token < 2**20 for text, token in added.items()),
        f"The added tokens in {folder} are damaged. Restore the tokenizer's files.",
    )
    # The sentinel tokens of pretraining are not text, and must not appear in a translation.
    return {x: n for x, n in added.items() if n >= first and not x.startswith("<extra_id_")}


def _as_sentencepiece(tokenizer: dict[str, Any]) -> bytes:
    """Converts the content of a tokenizer.json to a serialised SentencePiece model."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    unigram, model = tokenizer["model"], ModelProto()
    require(unigram["type"] == "Unigram", "tokenizer.json is not T5's. Add the spiece.model.")
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = ModelProto.SentencePiece
    for index, (piece, score) in enumerate(unigram["vocab"]):
        kind = kinds.CONTROL if index in special else kinds.NORMAL
        model.pieces.add(
            piece=piece, score=score, type=kinds.UNKNOWN if index == unigram["unk_id"] else kind
        )
    normalizer = tokenizer["normalizer"] or {}
    for part in normalizer.get("normalizers", [normalizer]):
        if part.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(
                part["precompiled_charsmap"]
            )
    return bytes(model.SerializeToString())
