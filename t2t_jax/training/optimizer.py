"""Adam (section 5.3), with what later recipes add to it, and Adafactor and Muon."""

import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike

from t2t_jax.model import Weights
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.muon import scale_by_muon


def make_optimizer(
    config: TrainConfig, mesh: Mesh, dtype: DTypeLike
) -> optax.GradientTransformation:
    """Returns the transformation from gradients to updates, before the learning rate.

    The training step clips the gradients and applies the learning rate itself.
    """
    adam = optax.scale_by_adam(config.adam_b1, config.adam_b2, config.adam_epsilon)
    # Shazeer and Stern (2018), without their relative step sizes, so that a rate means as in Adam.
    adafactor = optax.chain(optax.scale_by_factored_rms(), optax.clip_by_block_rms(1.0))
    muon = optax.partition({"kernel": scale_by_muon(mesh, dtype), "other": adam}, _kinds)
    # The chain is the same for all settings, so that a checkpoint still fits when they change.
    return optax.chain(
        optax.identity(),  # checkpoints have a place for the state of clipping
        {"adam": adam, "adafactor": adafactor, "muon": muon}[config.optimizer],
        optax.add_decayed_weights(config.weight_decay, mask=_matrices),
    )


def _kinds(weights: Weights) -> dict[str, str]:
    """Tells the linear layers' matrices from the tables, biases, norms and LoRA's adapters."""
    return {
        name: "kernel" if name.endswith(".kernel") and weight.ndim == 2 else "other"
        for name, weight in weights.items()
    }


def _matrices(weights: Weights) -> dict[str, bool]:
    """Returns the mask for weight decay, which leaves out biases and norms."""
    return {name: weight.ndim > 1 for name, weight in weights.items()}
