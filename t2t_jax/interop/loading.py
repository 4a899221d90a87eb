"""Opens whatever MODEL names: a folder of ours or of Hugging Face's, or a model on its Hub."""

import logging
import os
import re
from types import ModuleType
from typing import Any

from etils import epath

from t2t_jax.data.directions import Direction
from t2t_jax.decoding import DecodeConfig
from t2t_jax.errors import UserError, require
from t2t_jax.interop import hub, marian, t5
from t2t_jax.model import Weights
from t2t_jax.model.factory import AllowImport
from t2t_jax.settings import from_dict
from t2t_jax.storage.model_folder import CONFIG_FILE, ModelSettings, ModelSpec, read_model

log = logging.getLogger(__name__)

Model = str | os.PathLike[str]

_READERS = {"marian": marian, "t5": t5}
_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/[\w.-]+|t5-\w+")


def open_model(model: Model, allow_import: AllowImport = None) -> tuple[ModelSpec, Weights]:
    folder = epath.Path(model).expanduser()
    if is_hub_name(model):
        log.info("Taking %s from the Hugging Face Hub, or its cache", model)
        _reader(model, hub.read_settings(hub.download(str(model), CONFIG_FILE) / CONFIG_FILE))
        folder = hub.download_model(str(model))
    theirs = hub.read_settings(folder / CONFIG_FILE, optional=True)
    require(
        "add_source_eos" not in theirs,
        f"{model} is in CTranslate2's format, which cannot be read. Name the model it came from.",
    )
    if "model_type" in theirs:
        return _read_theirs(model, folder, theirs)
    return read_model(folder, allow_import)


def is_hub_name(model: Model) -> bool:
    """Tells a name on the Hub from a path. Where runs/ exists, runs/typo is a wrong path."""
    match = isinstance(model, str) and _HUB_NAME.fullmatch(model)
    return bool(match and not os.path.exists(match["owner"] or model))


def _reader(model: Model, theirs: dict[str, Any]) -> ModuleType:
    kind = str(theirs.get("model_type"))
    require(kind in _READERS, f"{model} is a {kind!r} model. Only marian and t5 can be read.")
    return _READERS[kind]


def _read_theirs(
    model: Model, folder: epath.Path, theirs: dict[str, Any]
) -> tuple[ModelSpec, Weights]:
    reader = _reader(model, theirs)
    vocabulary, tensors = reader.read_vocabulary(folder), hub.read_tensors(folder)
    try:
        config, weights = reader.read_weights(theirs, tensors)
    except (KeyError, UserError) as error:
        cause = f"Its {CONFIG_FILE} has no {error}." if isinstance(error, KeyError) else error
        raise UserError(f"{model} cannot be read. {cause}") from error
    require(
        vocabulary.target.size <= config.vocab_size
        and vocabulary.source.size <= (config.source_vocab_size or config.vocab_size)
        and vocabulary.target.eos_id == theirs.get("eos_token_id", vocabulary.target.eos_id),
        f"The tokenizer in {model} does not fit its weights. Use the one that came with them.",
    )
    languages = hub.read_settings(folder / "tokenizer_config.json", optional=True)
    listed = hub.read_settings(folder / hub.DIRECTIONS_FILE, optional=True).get("directions", ())
    settings = ModelSettings(
        directions=tuple(from_dict(Direction, direction) for direction in listed),
        source_lang=languages.get("source_lang") or "en",
        target_lang=languages.get("target_lang") or "de",
        model=config,
        decode=DecodeConfig(split_sentences=True if reader is marian else None),
    )
    return ModelSpec(settings, vocabulary), weights
