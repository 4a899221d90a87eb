"""A run that starts from a trained model: `train.init_from`."""

import dataclasses
import logging
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from t2t_jax.data.vocabulary import Vocabulary
from t2t_jax.errors import require
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.workdir import TASK_KEYS, Workdir
from t2t_jax.interop.loading import open_model
from t2t_jax.model import TransformerConfig, Weights
from t2t_jax.model.config import Architecture
from t2t_jax.storage.model_folder import ModelSpec

log = logging.getLogger(__name__)

# These say how to train, and fit any weights.
_FROM_THE_CONFIG = ("dropout", "attention_dropout", "activation_dropout", "dtype")
_OF_A_NEW_VOCABULARY = ("vocab_size", "vocab_type", "joint_vocab")


class RunSetup(NamedTuple):
    """A config whose model section is settled, with the model that it comes from, if any."""

    config: Config
    spec: ModelSpec | None = None
    weights: Weights | None = None  # not needed once there is a checkpoint

    def model(self, vocabulary: Vocabulary) -> TransformerConfig:
        """The architecture, with the facts of its vocabulary."""
        architecture = dataclasses.asdict(self.config.model)
        if self.spec:
            return dataclasses.replace(self.spec.settings.model, **architecture)
        return TransformerConfig(
            **architecture,
            vocab_size=vocabulary.target.size,
            source_vocab_size=None if vocabulary.joint else vocabulary.source.size,
            pad_id=vocabulary.target.pad_id,
            start_id=vocabulary.target.eos_id,
        )


def set_up_run(
    config: Config, workdir: Workdir | None = None, flags: Collection[str] = ()
) -> RunSetup:
    """Once a run has a checkpoint, it goes on without the model that it started from.

    `flags` are the keys that the command line has set, which count even at their defaults.
    """
    name, weights = config.train.init_from, None
    spec = workdir and workdir.trained()
    if workdir and spec and (old := workdir.read_config().train.init_from) != name:
        workdir.require_unchanged([f"train.init_from was {old!r}, is now {name!r}"])
    if not name:
        return RunSetup(config)
    require(not config.data.vocab, "train.init_from brings its own vocabulary. Unset data.vocab.")
    if not spec:
        spec, weights = open_model(name)
        log.info("Starting from the architecture, vocabulary and weights of %s", name)
        for key in spec.settings.model.departures:
            log.info("That includes model.%s=%s.", key, getattr(spec.settings.model, key))
        for key in TASK_KEYS:
            theirs, ours = getattr(spec.settings, key), getattr(config.data, key)
            if theirs and theirs != ours:
                log.warning("That model's %s is %r, and data.%s is %r.", key, theirs, key, ours)
    for key in config.model.departures:
        ours, theirs = getattr(config.model, key), getattr(spec.settings.model, key)
        require(
            ours == theirs,
            f"model.{key} is {ours}, but train.init_from brings a model in which it is {theirs}. "
            "Unset one of the two.",
        )
    model = {
        key: getattr(config.model if key in _FROM_THE_CONFIG else spec.settings.model, key)
        for key in dataclasses.asdict(config.model)
    }
    settled = dataclasses.replace(config, model=Architecture(**model))
    _warn_of_ignored(config, settled, flags)
    return RunSetup(settled, spec, weights)


def _warn_of_ignored(asked: Config, settled: Config, flags: Collection[str]) -> None:
    def chosen(key: str) -> bool:
        return key in flags or attrgetter(key)(asked) != attrgetter(key)(Config())

    ignored = [
        f"model.{key}={ours} (it has {theirs})"
        for key, ours in dataclasses.asdict(asked.model).items()
        if ours != (theirs := getattr(settled.model, key)) and chosen(f"model.{key}")
    ] + [
        f"data.{key}={getattr(asked.data, key)}"
        for key in _OF_A_NEW_VOCABULARY
        if chosen(f"data.{key}")
    ]
    if ignored:
        log.warning(
            "train.init_from brings its own architecture and vocabulary, so these are ignored: %s.",
            ", ".join(ignored),
        )
