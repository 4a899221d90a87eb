"""Adam (section 5.3), with what later recipes add to it."""

from collections import defaultdict
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from t2t_jax.model import Weights
from t2t_jax.training.config import TrainConfig

Matrices = Float[Array, "count rows columns"]

# Muon's quintic (Jordan et al. 2024). Five rounds take all but tiny singular values close to 1.
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The size of Adam's usual update, so that one learning rate suits both (Liu et al. 2025).
_ROOT_MEAN_SQUARE = 0.2


def make_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    """From gradients to the direction of a step, before the learning rate."""
    # Always the same parts, so that a checkpoint fits whatever these settings become.
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.scale_by_adam(config.adam_b1, config.adam_b2, config.adam_epsilon),
        optax.stateless(_orthogonal_kernels) if config.orthogonal_updates else optax.identity(),
        optax.add_decayed_weights(config.weight_decay, mask=_matrices),
    )


def orthogonalised(x: Matrices) -> Matrices:
    """Roughly U V^T for each x = U S V^T, by Newton-Schulz iteration."""
    if x.shape[1] > x.shape[2]:
        return orthogonalised(x.mT).mT
    a, b, c = _QUINTIC
    x = x / (jnp.linalg.matrix_norm(x, keepdims=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def _orthogonal_kernels(updates: Any, _: Any) -> Weights:
    """Kernels of one shape are stacked, since a few large products are faster than many small."""
    by_shape = defaultdict(list)
    for name, update in updates.items():
        if name.endswith("kernel"):
            by_shape[update.shape].append(name)
    for shape, names in by_shape.items():
        stacked = orthogonalised(jnp.stack([updates[name] for name in names]))
        scaled = stacked * (_ROOT_MEAN_SQUARE * max(shape) ** 0.5)
        updates = updates | dict(zip(names, scaled, strict=True))
    return updates


def _matrices(weights: Weights) -> dict[str, bool]:
    """Biases and norms do not decay."""
    return {name: weight.ndim > 1 for name, weight in weights.items()}
