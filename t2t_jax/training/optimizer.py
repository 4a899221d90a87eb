"""Adam (section 5.3), with what later recipes add to it, and Adafactor."""

import optax

from t2t_jax.model import Weights
from t2t_jax.training.config import TrainConfig


def make_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    """Returns the transformation from gradients to updates, before the learning rate.

    The training step clips the gradients and applies the learning rate itself.
    """
    adam = optax.scale_by_adam(config.adam_b1, config.adam_b2, config.adam_epsilon)
    # Shazeer and Stern (2018), without their relative step sizes, so that a rate means as in Adam.
    adafactor = optax.chain(optax.scale_by_factored_rms(), optax.clip_by_block_rms(1.0))
    # The chain is the same for all settings, so that a checkpoint still fits when they change.
    return optax.chain(
        optax.identity(),  # checkpoints have a place for the state of clipping
        adafactor if config.optimizer == "adafactor" else adam,
        optax.add_decayed_weights(config.weight_decay, mask=_matrices),
    )


def _matrices(weights: Weights) -> dict[str, bool]:
    """Returns the mask for weight decay, which leaves out biases and norms."""
    return {name: weight.ndim > 1 for name, weight in weights.items()}
