"""Finds what is wrong with a `train` command before pods are started for it."""

import logging
import os
import re
from argparse import Namespace
from pathlib import Path

from t2t_jax.errors import require
from t2t_jax.experiment.compatibility import check_config
from t2t_jax.experiment.config import Config, load_config, presets
from t2t_jax.experiment.workdir import Workdir

log = logging.getLogger(__name__)


def check_training(train: Namespace, devices: int) -> None:
    """Checks a `train` command for GKE, without reading a corpus or opening the work folder."""
    require(
        re.match(r"gs://[^/]", train.workdir),
        f"--workdir is {train.workdir}, but a pod's disk goes with the pod. Name gs://BUCKET/RUN.",
    )
    Workdir(train.workdir)  # which refuses names that checkpoints cannot have
    require(
        (train.coordinator, train.num_processes, train.process_id) == (None, None, None),
        "The JobSet sets --coordinator, --num-processes and --process-id. Leave them out.",
    )
    config = load_config(train.config, train.overrides)
    config.mesh.shape(devices)
    data = config.data
    data.require_corpora()
    check_config(config, imports=False)
    require(
        data.tfds_dir or not any(name.startswith("tfds:") for name in _corpora(config)),
        "Every pod would download and build TFDS's dataset, at every restart. Copy it to a "
        "bucket, and add --config.data.tfds_dir=gs://BUCKET/tfds.",
    )
    if local := _local_paths(train.config, config):
        log.warning(
            "The pods see only buckets and the image, which must hold %s.", ", ".join(local)
        )


def _corpora(config: Config) -> list[str]:
    return [entry.corpus for entry in config.data.all_entries()]


def _local_paths(config_name: str, config: Config) -> list[str]:
    data, start = config.data, config.train.init_from
    names = [*_corpora(config), data.tfds_dir, data.vocab, data.source_vocab]
    if config_name not in presets() and Path(config_name).parent != Path("configs"):
        names.append(config_name)
    if os.path.exists(start):  # or else it is a name on the Hugging Face Hub
        names.append(start)
    return [name for name in names if name and not re.match(r"\w+:", name)]
