"""The work folder, and the checks that keep a new command from harming an old run."""

import contextlib
import dataclasses
import os

from etils import epath

from t2t_jax.errors import require
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.task import task_changes
from t2t_jax.files import is_remote, locked, read_json, write_json
from t2t_jax.model.factory import AllowImport
from t2t_jax.settings import from_dict
from t2t_jax.storage.checkpoints import saved_steps
from t2t_jax.storage.literal_path import require_literal
from t2t_jax.storage.model_folder import RESULTS_FILE, ModelSpec

# These change how a model is computed, and not what it is.
_FREE_TO_CHANGE = ("dtype",)
# These keys of `train` decide what a checkpoint holds. Each is compared by the attribute beside it.
_SHAPE_THE_STATE = {"optimizer": "optimizer", "freeze": "frozen_patterns", "lora_rank": "lora_rank"}


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        require(str(path), "The work folder's name is empty. Give one.")
        self.path = epath.Path(path).expanduser()
        if not is_remote(self.path):
            self.path = self.path.resolve()  # Orbax takes absolute paths only
        require_literal(self.path)
        self.config_file = self.path / "config.json"
        self.prepared = self.path / "prepared"
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / RESULTS_FILE

    def read_config(self) -> Config:
        require(
            self.config_file.exists(), f"{self.path} is not a work folder: it has no config.json."
        )
        content = read_json(self.config_file)
        require("train" in content, f"{self.path} is a model folder. Name a work folder.")
        return from_dict(Config, content)

    def write_config(self, config: Config) -> None:
        write_json(self.config_file, dataclasses.asdict(config))

    def begin_training(self, config: Config, spec: ModelSpec) -> None:
        self.results.unlink(missing_ok=True)
        self.write_config(config)
        spec.save(self.checkpoints)

    def trained(self, allow_import: AllowImport = None) -> ModelSpec | None:
        """Describes the model that the checkpoints hold, if there are any."""
        has_any = saved_steps(self.checkpoints)
        return ModelSpec.load(self.checkpoints, allow_import) if has_any else None

    def require_usable(self, config: Config) -> None:
        """Refuses a folder that holds something else than this run."""
        if self.config_file.exists():
            self.read_config()
        else:
            for taken in (self.prepared, self.checkpoints, self.results, self.metrics):
                require(
                    not taken.exists(),
                    f"{taken} exists, but {self.config_file} does not. Name another work folder.",
                )
        if trained := self.trained():
            self.require_unchanged(
                [
                    f"model.{key} was {old!r}, is now {new!r}"
                    for key, new in dataclasses.asdict(config.model).items()
                    if (old := getattr(trained.settings.model, key)) != new
                    and key not in _FREE_TO_CHANGE
                ]
            )
            before, after = self.read_config().train, config.train
            self.require_unchanged(
                [
                    f"train.{key} was {getattr(before, key)!r}, is now {getattr(after, key)!r}"
                    for key, value in _SHAPE_THE_STATE.items()
                    if getattr(before, value) != getattr(after, value)
                ]
                + task_changes(trained, config.data),
                " A new run can start from this one's model with train.init_from.",
            )
        else:
            require(
                not self.model.exists(),
                f"{self.model} exists, but there are no checkpoints to go on from. "
                "Name another work folder, or move that model away.",
            )

    def require_unchanged(self, changes: list[str], mend: str = "") -> None:
        require(
            not changes,
            f"{self.path} holds another run: {'; '.join(changes)}.\n"
            f"Name a new work folder, or undo the change.{mend}",
        )

    def locked(self, shared: bool = False) -> contextlib.AbstractContextManager[None]:
        return locked(self.path, f"Another command is running in {self.path}. Wait for it.", shared)
