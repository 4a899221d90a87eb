"""The one place where a config file becomes checked, frozen dataclasses."""

import dataclasses
import json
import runpy
import traceback
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etils import epath

from t2t_jax import configs
from t2t_jax.data.config import DataConfig
from t2t_jax.decoding import DecodeConfig
from t2t_jax.errors import UserError, require, require_choice
from t2t_jax.experiment.variants import VARIANTS
from t2t_jax.files import read_json
from t2t_jax.metrics import ScoreConfig
from t2t_jax.model.config import Architecture
from t2t_jax.parallel.mesh import MeshConfig
from t2t_jax.settings import from_dict, key_types, require_known
from t2t_jax.training.config import TrainConfig

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_CONFLICTS = [
    ("model.copy", "data.joint_vocab=False", "copying needs one vocabulary for both sides"),
    ("model.copy", "data.source_vocab", "copying needs one vocabulary for both sides"),
    ("model.autoregressive=False", "train.scheduled_sampling", "it has no prefix to mix"),
    ("model.autoregressive=False", "train.objective=risk", "it cannot sample"),
    ("model.autoregressive=False", "decode.method=sample or mbr", "it cannot sample"),
    ("train.objective=risk", "train.scheduled_sampling", "risk has no pass over the reference"),
    ("train.objective=risk", "train.guided_attention", "risk has no pass over the reference"),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    seed: int = 0
    variant: str = ""  # a row of Table 3, which loading applies to the rest
    data: DataConfig = DataConfig()
    model: Architecture = Architecture()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    score: ScoreConfig = ScoreConfig()
    mesh: MeshConfig = MeshConfig()

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**31, f"seed is {self.seed}; it must lie from 0 to 2^31 - 1.")
        if self.variant:
            require_choice("variant", self.variant, VARIANTS)
        self._refuse_conflicts()

    def _refuse_conflicts(self) -> None:
        model, train, data = self.model, self.train, self.data
        on = {
            "model.copy": model.copy,
            "model.autoregressive=False": not model.autoregressive,
            "train.objective=risk": train.objective == "risk",
            "train.scheduled_sampling": train.scheduled_sampling,
            "train.guided_attention": train.guided_attention,
            "data.joint_vocab=False": not data.joint_vocab,
            "data.source_vocab": data.source_vocab,
            "decode.method=sample or mbr": self.decode.method != "beam",
        }
        for one, other, reason in _CONFLICTS:
            require(not (on[one] and on[other]), f"{one} does not go with {other}: {reason}.")
        require(
            train.init_from or train.objective != "risk",
            "train.objective=risk fine-tunes a trained model. Name one in train.init_from.",
        )


def default_config() -> "ConfigDict":
    """Every key with its default, which is the paper's base model. Config files start from this."""
    from ml_collections import ConfigDict

    # Types are checked when the config is loaded, with messages that name the key.
    return ConfigDict(dataclasses.asdict(Config()), type_safe=False)


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(configs.__file__).parent.glob("[!_]*.py"))}


def load_config(name: str, overrides: Mapping[str, str] | None = None) -> Config:
    """Reads a preset, a Python file or a run's config.json. Overrides are dotted keys with text."""
    if name.lower().endswith(".json") and epath.Path(name).exists():
        values = read_json(epath.Path(name))
        applied = values.get("variant")
    else:
        values, applied = _run_config_file(presets().get(name, Path(name))), None
    types = key_types(Config)
    for key, text in (overrides or {}).items():
        require_known(key, types)
        section, _, field = key.rpartition(".")
        within = values.setdefault(section, {}) if section else values
        require(isinstance(within, dict), f"{section} must be a section, not {within!r}.")
        within[field] = _parse(text, types[key])
    config = from_dict(Config, values)
    require(applied in (None, "", config.variant), f"{name} is the variant {applied} already.")
    return VARIANTS[config.variant].applied_to(config) if config.variant and not applied else config


def _run_config_file(path: Path) -> dict[str, Any]:
    require(
        path.is_file(),
        f"{path} is neither a config file nor a preset. The presets are {', '.join(presets())}.",
    )
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if get_config else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join([f", line {f.lineno}" for f in frames if f.filename == str(path)][-1:])
        raise UserError(f"{path}{line}: {type(error).__name__}: {error}") from error
    require(
        hasattr(config, "to_dict"),
        f"{path} needs a get_config() that returns a ConfigDict, or, if it is JSON, a name that "
        "ends in .json.",
    )
    return dict(config.to_dict())  # type: ignore[union-attr]


def _parse(text: str, hint: Any) -> Any:
    if hint is str or (str in typing.get_args(hint) and not text.startswith("[")):
        return text
    for parse in (json.loads, lambda word: json.loads(word.lower().replace("none", "null")), float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text  # which the check of types refuses by name
