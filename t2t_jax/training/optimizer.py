"""Adam (section 5.3), with what later recipes add to it."""

import optax

from t2t_jax.model import Weights
from t2t_jax.training.config import TrainConfig


def make_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    """From gradients to the direction of a step, before the learning rate. The step clips them."""
    # Always the same parts, so that a checkpoint fits whatever these settings become.
    return optax.chain(
        optax.identity(),  # checkpoints have a place for the state of clipping
        optax.scale_by_adam(config.adam_b1, config.adam_b2, config.adam_epsilon),
        optax.add_decayed_weights(config.weight_decay, mask=_matrices),
    )


def _matrices(weights: Weights) -> dict[str, bool]:
    """Biases and norms do not decay."""
    return {name: weight.ndim > 1 for name, weight in weights.items()}
