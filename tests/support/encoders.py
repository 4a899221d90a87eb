"""A tiny BERT with random weights, written as the Hub's models are."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *string.ascii_lowercase]
PIECES += [f"##{letter}" for letter in string.ascii_lowercase]


def save_bert(folder, d=16, layers=2, positions=64):
    linear = {
        f"attention.{x}": (d, d) for x in ("self.query", "self.key", "self.value", "output.dense")
    }
    linear |= {"intermediate.dense": (2 * d, d), "output.dense": (d, 2 * d)}
    linear |= {"attention.output.LayerNorm": (d,), "output.LayerNorm": (d,)}
    parts = {f"encoder.layer.{i}.{x}": y for i in range(layers) for x, y in linear.items()}
    parts["embeddings.LayerNorm"] = (d,)
    generator, weights = np.random.default_rng(0), {}
    for name, shape in parts.items():
        weights[f"{name}.weight"] = generator.normal(len(shape) == 1, 0.2, shape)
        weights[f"{name}.bias"] = generator.normal(0, 0.05, shape[0])
    for name, rows in (("word", len(PIECES)), ("position", positions), ("token_type", 2)):
        scale = 1 if name == "word" else 0.1
        weights[f"embeddings.{name}_embeddings.weight"] = generator.normal(0, scale, (rows, d))
    folder.mkdir()
    save_file({x: y.astype(np.float32) for x, y in weights.items()}, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    config = {
        "model_type": "bert", "hidden_act": "gelu", "num_hidden_layers": layers, "hidden_size": d,
        "vocab_size": len(PIECES), "max_position_embeddings": positions, "type_vocab_size": 2,
        "intermediate_size": 2 * d, "num_attention_heads": 2, "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
    }  # fmt: skip
    (folder / "config.json").write_text(json.dumps(config))
    return folder
