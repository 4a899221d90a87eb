"""Between a run's state and its checkpoints: what is saved, what is kept, and what is resumed."""

import functools
import logging

from etils import epath

from t2t_jax.parallel.processes import on_leader, true_everywhere
from t2t_jax.storage import checkpoints
from t2t_jax.storage.frozen import Frozen
from t2t_jax.storage.lazy_weights import StoredWeights
from t2t_jax.training.best import Best
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)


def save(
    writer: checkpoints.CheckpointWriter,
    config: TrainConfig,
    step: int,
    state: TrainState,
    best: Best,
) -> None:
    def keep(steps: list[int]) -> set[int]:
        scheduled = config.scheduled_steps(steps)
        # Two at least, so that there is one to fall back on.
        return {best.step, *steps[-2:], *scheduled[-config.checkpoints_to_keep :]}

    notes = {"best": best.as_notes()}
    writer.save(step, state.weights, state._replace(weights={}, frozen={}), notes, keep)


def resume(
    trainer: Trainer,
    folder: epath.Path,
    first_weights: StoredWeights | None = None,
    frozen: Frozen | None = None,
) -> tuple[TrainState, Best]:
    """Restores the newest checkpoint that every process can read, or else starts at step 0."""
    if not (steps := checkpoints.saved_steps(folder)):
        return trainer.initial_state(first_weights), Best()
    damaged = []
    for step in reversed(steps):
        if restored := _restore(trainer, folder, step, frozen):
            break
        damaged.append(step)
    else:
        raise checkpoints.DamagedCheckpointError(
            f"No checkpoint in {folder} can be read. Restore one, or name a new work folder."
        )
    for later in damaged:
        on_leader(functools.partial(checkpoints.quarantine, folder, later))
    log.info("Resuming from step %d", step)
    return restored


def _restore(
    trainer: Trainer, folder: epath.Path, step: int, frozen: Frozen | None
) -> tuple[TrainState, Best] | None:
    """Gives every process None if one finds damage. Any other failure in one ends them all."""
    abstract, whole = trainer.abstract_state, True
    rest = abstract._replace(weights={}, frozen={})
    try:
        weights, rest, notes = checkpoints.restore(
            folder, step, abstract.weights, rest, trainer.model.factory, frozen
        )
    except checkpoints.DamagedCheckpointError as error:
        log.warning("%s", error)
        whole = False
    if not true_everywhere(whole):
        return None
    try:
        checkpoints.verify(folder, step, notes, weights=weights, training=rest)
    except checkpoints.DamagedCheckpointError as error:
        log.warning("%s", error)
        return None
    return rest._replace(weights=weights), Best.from_notes(notes["best"])
