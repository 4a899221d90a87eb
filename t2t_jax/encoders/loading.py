"""Opens a pretrained encoder with its tokenizer, and pools its vectors into one for a sentence."""

import functools
import json
import os
import re
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from etils import epath
from jax.sharding import Mesh
from jaxtyping import Array, Float

from t2t_jax.encoders.bert import Bert, empty_bert, read_bert
from t2t_jax.encoders.packed import Ids, PackedProgram
from t2t_jax.errors import UserError, require
from t2t_jax.files import bucket_settings
from t2t_jax.interop import hub
from t2t_jax.layers import SegmentMask

Vectors = Float[np.ndarray, "n d"]
TOKENIZER_FILES = "*.json", "vocab.txt"

_POOLINGS: dict[str, Callable[[Vectors], Float[np.ndarray, " d"]]] = {
    "mean": lambda x: x.mean(0),
    "cls": lambda x: x[0],
    "max": lambda x: x.max(0),
}
_ACTIVATIONS = {"Tanh": np.tanh, "Identity": np.asarray}


class EncoderTokenizer:
    """Turns text into ids between the model's first and last token, at most `max_length`."""

    def __init__(self, folder: epath.Path, theirs: hub.Settings, max_length: int) -> None:
        import tokenizers

        own = hub.read_settings(folder / "tokenizer_config.json", optional=True)
        try:
            if (folder / "vocab.txt").exists() and not (folder / "tokenizer.json").exists():
                pieces = (folder / "vocab.txt").read_text().removesuffix("\n").split("\n")
                self._tokenizer = tokenizers.BertWordPieceTokenizer(
                    {piece: token for token, piece in enumerate(pieces)},
                    lowercase=own.get("do_lower_case", True),
                    strip_accents=own.get("strip_accents"),
                )
            else:
                text = (folder / "tokenizer.json").read_text()
                self._tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # `tokenizers` raises plain Exception
            raise UserError(f"Its tokenizer.json is missing or damaged ({error!r:.99}).") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.pad_id: int = theirs.get("pad_token_id") or 0
        self.max_length = int(min(max_length, own.get("model_max_length") or max_length))

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """Returns the ids of each sentence in a list, unpadded. It cuts one that is too long."""
        return self.encode_and_flag(sentences)[0]

    def encode_and_flag(self, sentences: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
        """Also tells which sentences were cut."""
        require(not isinstance(sentences, str), "Pass a list of sentences, not a string.")
        whole = [x.ids for x in self._tokenizer.encode_batch(list(sentences))]
        limit = self.max_length
        return [x[:-1][: limit - 1] + x[-1:] for x in whole], [len(x) > limit for x in whole]


class LoadedEncoder:
    """What `load_encoder` returns.

    Attributes:
        encoder: A `t2t_jax.layers.Encoder` with the weights, which takes token ids and a mask.
        tokenizer: Its `encode(sentences)` gives lists of ids. Pad them with its `pad_id`.
    """

    def __init__(
        self, model: str | os.PathLike[str], mesh: Mesh | None = None, layers: int | None = None
    ) -> None:
        self._model, self._mesh = model, mesh
        self._folder = folder = hub.fetch(model, *TOKENIZER_FILES)
        with hub.reading(model):
            theirs = hub.read_settings(folder / "config.json")
            empty = empty_bert(theirs, layers)  # before any long download
            self.tokenizer = EncoderTokenizer(folder, theirs, empty.max_length)
            self._tensors = hub.read_tensors(hub.fetch_weights(model))
            self.encoder = read_bert(empty, self._tensors)
        self.model_type: str = theirs["model_type"]

    @functools.cached_property
    def revision(self) -> str:
        return hub.revision(self._folder, self._tensors)

    def embed(self, sentences: Sequence[str]) -> Vectors:
        """Returns a vector for each sentence, pooled as sentence-transformers does."""
        return self.embed_and_flag(sentences)[0]

    def embed_and_flag(self, sentences: Sequence[str]) -> tuple[Vectors, list[bool]]:
        """Also tells which sentences were cut."""
        require(not isinstance(sentences, str), "Pass a list of sentences, not a string.")
        own, tokenizer = self._sentence_settings, copy(self.tokenizer)
        tokenizer.max_length = min(own.get("max_seq_length") or 10**9, tokenizer.max_length)
        cased = str.lower if own.get("do_lower_case") else str
        ids, cut = tokenizer.encode_and_flag([cased(x.strip()) for x in sentences])
        pool, *later = self._modules
        pooled = np.zeros((len(ids), self.encoder.options.d_model), np.float32)
        for index, row, span, _ in self._program(ids):
            pooled[index] = pool(row[span])
        return functools.reduce(lambda x, module: module(x), later, pooled), cut

    def token_vectors(self, ids: Sequence[Ids]) -> list[Vectors]:
        found = {index: row[span] for index, row, span, _ in self._program(ids)}
        return [found[index] for index in range(len(ids))]

    @functools.cached_property
    def _sentence_settings(self) -> hub.Settings:
        return hub.read_settings(self._folder / "sentence_bert_config.json", optional=True)

    @functools.cached_property
    def _program(self) -> PackedProgram:
        return PackedProgram(encoded, self.encoder, self.encoder.max_length, self._mesh)

    @functools.cached_property
    def _modules(self) -> list[Callable[[Vectors], Any]]:
        """Returns the pooling and what follows it, as the model's modules.json lists them."""
        if not (self._folder / "modules.json").exists():
            return [_POOLINGS["mean"]]
        with hub.reading(self._model):
            listed = json.loads((self._folder / "modules.json").read_bytes())[1:]
            return [self._module(x["type"].rpartition(".")[2], x["path"]) for x in listed]

    def _module(self, kind: str, path: str) -> Callable[[Vectors], Any]:
        if kind == "Normalize":
            return unit
        require(kind in ("Pooling", "Dense"), f"Its module {kind} is not supported.")
        own = hub.read_settings(self._folder / path / "config.json")
        if kind == "Pooling":
            flags = (x for x, on in own.items() if x.startswith("pooling_mode_") and on)
            mode = own.get("pooling_mode") or "+".join(
                re.sub("^pooling_mode_|_tokens?$", "", x) for x in flags
            )
            require(str(mode) in _POOLINGS, f"Its pooling {mode} is not supported.")
            return _POOLINGS[mode]
        folder = hub.fetch(self._model, f"{path}/*.safetensors")
        if not hub.has_weights(folder / path):
            folder = hub.fetch(self._model, f"{path}/*")
        weights = {name: np.asarray(x) for name, x in hub.read_tensors(folder / path).items()}
        kernel, bias = weights["linear.weight"].T, weights.get("linear.bias", 0)
        activation: Any = _ACTIVATIONS[own["activation_function"].rpartition(".")[2]]
        return lambda x: activation(x @ kernel + bias)


def encoded(encoder: Bert, tokens: Array, segments: Array) -> Array:
    return encoder(tokens, SegmentMask(segments, segments))


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


@bucket_settings()
def load_encoder(model: str | os.PathLike[str], *, mesh: Mesh | None = None) -> LoadedEncoder:
    """Loads a BERT, a RoBERTa or an XLM-R, from a folder or by its name on the Hugging Face Hub.

    Args:
        model: The folder or the name. It may be a model of sentence-transformers.
        mesh: The devices that `embed` uses, which by default are this process's.

    Example:
        loaded = t2t_jax.load_encoder("FacebookAI/xlm-roberta-base")
        vectors = loaded.embed(["A sentence."])
    """
    return LoadedEncoder(model, mesh)
