"""Between a run's state and its checkpoints: what is saved, what is kept, and what is resumed."""

import functools
import logging

import jax
import numpy as np
from etils import epath

from t2t_jax.parallel.processes import on_leader, true_everywhere
from t2t_jax.storage import checkpoints
from t2t_jax.storage.frozen import Frozen
from t2t_jax.storage.tensors import StoredWeights
from t2t_jax.training.config import TrainerConfig
from t2t_jax.training.loop import Best
from t2t_jax.training.step import Trainer, TrainState

log = logging.getLogger(__name__)


def save(
    writer: checkpoints.CheckpointWriter,
    config: TrainerConfig,
    step: int,
    state: TrainState,
    best: Best,
) -> None:
    def keep(steps: list[int]) -> set[int]:
        scheduled = config.scheduled_steps(steps)
        # Two at least, so that there is one to fall back on.
        return {best.step, *steps[-2:], *scheduled[-config.checkpoints_to_keep :]}

    # A run may gain or lose figures when it resumes, so they are not among the arrays.
    figures = {name: x.tolist() for name, x in jax.device_get(state.tally.figures).items()}
    writer.save(
        step, state.weights, _rest(state), {"best": best.as_notes(), "figures": figures}, keep
    )


def _rest(state: TrainState) -> TrainState:
    return state._replace(weights={}, frozen={}, tally=state.tally._replace(figures={}))


def resume(
    trainer: Trainer,
    folder: epath.Path,
    owner: checkpoints.Owner,
    first_weights: StoredWeights | None = None,
    frozen: Frozen | None = None,
) -> tuple[TrainState, Best]:
    """Restores the newest checkpoint that every process can read, or else starts at step 0."""
    if not (steps := checkpoints.saved_steps(folder)):
        return trainer.initial_state(first_weights), Best()
    damaged = []
    for step in reversed(steps):
        if restored := _restore(trainer, folder, step, owner, frozen):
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
    trainer: Trainer, folder: epath.Path, step: int, owner: checkpoints.Owner, frozen: Frozen | None
) -> tuple[TrainState, Best] | None:
    """Gives every process None if one finds damage. Any other failure in one ends them all."""
    abstract, whole = trainer.abstract_state, True
    try:
        weights, rest, notes = checkpoints.restore(
            folder, step, abstract.weights, _rest(abstract), owner, frozen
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
    figures = {
        name: jax.device_put(np.float32(notes.get("figures", {}).get(name, [0, 0])), x.sharding)
        for name, x in abstract.tally.figures.items()
    }
    state = rest._replace(weights=weights, tally=rest.tally._replace(figures=figures))
    return state, Best.from_notes(notes["best"])
