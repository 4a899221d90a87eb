"""A run's Orbax checkpoints. The folder also describes their model, so it stands on its own."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from t2t_jax.errors import UserError
from t2t_jax.files import FORMAT_VERSION, is_remote, require_format
from t2t_jax.model import Weights
from t2t_jax.model.weights import weight_shapes
from t2t_jax.storage.model_folder import Description

log = logging.getLogger(__name__)

Tree = TypeVar("Tree")
Keep = Callable[[list[int]], Collection[int]]  # from the steps on disk to those that stay


class DamagedCheckpointError(UserError):
    """A checkpoint was finished once, but cannot be read now."""


def saved_steps(folder: epath.Path) -> list[int]:
    """The finished checkpoints, oldest first. A half-written one is not among them."""
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


class CheckpointWriter(contextlib.AbstractContextManager["CheckpointWriter"]):
    """Saves in the background. Old checkpoints go only once the new one is complete."""

    def __init__(self, folder: epath.Path, description: Description) -> None:
        self.folder, self.description = folder, description
        self._policy = _Preserve(keep=lambda steps: steps)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def save(
        self, step: int, weights: Weights, training: Any, notes: dict[str, Any], keep: Keep
    ) -> None:
        """`training` is a tree of whatever other arrays it takes to go on, `notes` plain JSON."""
        stamp = {
            "format_version": FORMAT_VERSION,
            "vocabulary": self.description.vocabulary.fingerprint,
        }
        items = ocp.args.Composite(
            weights=ocp.args.StandardSave(weights),
            training=ocp.args.StandardSave(_by_name(training)),
            notes=ocp.args.JsonSave(stamp | notes),
        )
        with self._failures_explained():
            self._manager.wait_until_finished()
            self._policy.keep = keep
            self._manager.save(step, args=items, force=True)

    def __exit__(self, *exception: object) -> None:
        with self._failures_explained():
            self._manager.close()

    @contextlib.contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise UserError(
                f"Could not save a checkpoint in {self.folder} ({_brief(error)}).\nThe earlier "
                "ones are intact. Make room there, and run the command again."
            ) from error


def restore(
    folder: epath.Path, step: int, weights: Weights, training: Tree
) -> tuple[Weights, Tree, dict[str, Any]]:
    """What `save` was given. The arguments are abstract arrays, on whichever mesh is wanted."""
    named = _by_name(training)
    items = _read(folder, step, Description.load(folder), weights=weights, training=named)
    leaves = [items.training[name] for name in named]
    return items.weights, jax.tree.unflatten(jax.tree.structure(training), leaves), items.notes


def read_weights(folder: epath.Path, step: int) -> Weights:
    """One checkpoint's weights, as NumPy arrays."""
    description = Description.load(folder)
    shapes = weight_shapes(description.settings.model)
    weights = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
    return dict(_read(folder, step, description, weights=weights).weights)


def set_aside(folder: epath.Path, step: int) -> None:
    """Makes way for a new checkpoint of this step, and keeps the damaged one."""
    path, aside = folder / str(step), folder / f"{step}.damaged-{int(time.time())}"
    if is_remote(folder):  # a bucket has no folders to rename
        _copy_tree(path, aside)
        path.rmtree()
    else:
        path.rename(aside)
    log.warning("Moved the damaged checkpoint to %s", aside)


def _copy_tree(folder: epath.Path, copy: epath.Path) -> None:
    for child in folder.iterdir():
        if child.is_dir():
            _copy_tree(child, copy / child.name)
        else:
            child.copy(copy / child.name)


def _read(folder: epath.Path, step: int, description: Description, **trees: Any) -> Any:
    path = folder / str(step)
    wanted = {name: ocp.args.StandardRestore(tree) for name, tree in trees.items()}
    # Each process reads without waiting for the others, so that a failure in one hangs none.
    alone = ocp.options.MultiprocessingOptions(
        primary_host=jax.process_index(), active_processes={jax.process_index()}
    )
    try:
        with ocp.Checkpointer(
            ocp.CompositeCheckpointHandler(), multiprocessing_options=alone
        ) as reader:
            items = reader.restore(path, ocp.args.Composite(notes=ocp.args.JsonRestore(), **wanted))
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception among them
        raise DamagedCheckpointError(
            f"The checkpoint {path} cannot be read ({_brief(error)})."
        ) from error
    require_format(items.notes, path)
    description.check(items.weights, items.notes["vocabulary"], path)
    return items


def _by_name(tree: Any) -> dict[str, Any]:
    """Only arrays are stored, so a checkpoint does not depend on the classes that held them."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _brief(error: BaseException) -> str:
    text = str(error.__cause__ or error).partition("\n")[0].partition(" [source locations")[0]
    return text if len(text) < 200 else f"{text[:60]} ... {text[-130:]}"


@dataclasses.dataclass
class _Preserve(ocp.checkpoint_managers.PreservationPolicy):  # type: ignore[misc]
    keep: Keep

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = self.keep(sorted(checkpoint.step for checkpoint in checkpoints))
        return [checkpoint.step in kept for checkpoint in checkpoints]
