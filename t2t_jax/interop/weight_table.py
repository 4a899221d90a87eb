"""Moves weights between our names and PyTorch's, by a table of replacements."""

import dataclasses
import re

import numpy as np

from t2t_jax.errors import require
from t2t_jax.interop.hub import Tensors
from t2t_jax.model import TransformerConfig
from t2t_jax.model.weights import weight_shapes

# Regular expressions that turn one of our weight names into PyTorch's, applied in order.
Table = dict[str, str]


def torch_name(table: Table, name: str) -> str:
    for pattern, replacement in table.items():
        name = re.sub(pattern, replacement, name)
    return name


def torch_layout(name: str, weight: np.ndarray) -> np.ndarray:
    """Converts a weight to or from PyTorch's layout, in which kernels are transposed."""
    return weight.T if name.endswith("kernel") else weight


def take(tensors: Tensors, *names: str) -> np.ndarray:
    """Returns the tensor of the first name that is present, since a tied weight has several."""
    found = [tensors[name] for name in names if name in tensors]
    require(found, f"The weight {names[-1]} is missing.")
    return found[0]


def imported(
    table: Table,
    config: TransformerConfig,
    tensors: Tensors,
    embeddings: tuple[np.ndarray, np.ndarray, np.ndarray],
    used: set[str],
) -> tuple[TransformerConfig, Tensors]:
    """Returns the config, with equal embeddings tied, and the weights under our names.

    `embeddings` are the source, target and output tables. `used` names the tensors that the caller
    has already handled. Any other tensor that is left over is an error.
    """
    source, target, output = embeddings
    tied = np.array_equal(target, output)
    own_source = config.source_vocab_size or (tied and not np.array_equal(source, target))
    config = dataclasses.replace(
        config,
        tie_embeddings=tied,
        source_vocab_size=(config.source_vocab_size or config.vocab_size) if own_source else None,
    )
    given = {
        "source_embedding.table": source,
        "embedding.table": target,
        "output_embedding.table": output,
    }
    weights, unused = {}, tensors.keys() - used
    for name, shape in weight_shapes(config).items():
        theirs = name if name in given else torch_name(table, name)
        weight = given[name] if name in given else torch_layout(name, take(tensors, theirs))
        require(
            weight.shape == shape,
            f"The weight {theirs} has the shape {torch_layout(name, weight).shape}, which does "
            "not fit config.json.",
        )
        weights[name] = weight
        unused.discard(theirs)
    require(not unused, f"The weight {min(unused, default='')} is unknown to this architecture.")
    return config, weights
