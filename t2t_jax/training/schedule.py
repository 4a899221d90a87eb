"""The learning rate (section 5.3)."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from t2t_jax.errors import require, require_choice

Schedule = Callable[[ArrayLike], Float[Array, "..."]]

DECAYS = ("inverse_sqrt", "linear", "cosine", "constant")


def paper_schedule(d_model: int, warmup_steps: int = 4000) -> Schedule:
    """Returns the schedule of equation 3: d_model^-0.5 * min(step^-0.5, step * warmup_steps^-1.5).

    It takes the number of steps done, which is 0 for the paper's step 1, as in Optax.

    >>> print(f"{paper_schedule(512)(3999):.2e}")
    6.99e-04
    """
    return warmup_schedule(paper_peak(d_model, warmup_steps), warmup_steps)


def paper_peak(d_model: int, warmup_steps: int) -> float:
    """Returns the learning rate of equation 3 at the end of the warm-up."""
    return 1 / math.sqrt(d_model * warmup_steps)


def warmup_schedule(
    peak: float, warmup_steps: int, decay: str = "inverse_sqrt", decay_steps: int | None = None
) -> Schedule:
    """Returns a schedule that rises linearly to `peak`, and then decays.

    Args:
        peak: The highest learning rate.
        warmup_steps: The step at which the learning rate peaks.
        decay: "inverse_sqrt", "linear", "cosine" or "constant".
        decay_steps: The step at which linear or cosine decay reaches 0, counting the warm-up.

    >>> schedule = warmup_schedule(1.0, warmup_steps=2, decay="linear", decay_steps=4)
    >>> schedule(jnp.arange(4)).tolist()
    [0.5, 1.0, 0.5, 0.0]
    """
    require_choice("decay", decay, DECAYS)
    require(warmup_steps >= 1, f"warmup_steps is {warmup_steps}; it must be at least 1.")
    span = (decay_steps or 0) - warmup_steps
    require(
        decay in ("inverse_sqrt", "constant") or span > 0,
        "decay_steps must be more than warmup_steps.",
    )

    def schedule(steps_done: ArrayLike) -> Float[Array, "..."]:
        step = jnp.asarray(steps_done) + 1
        if decay == "inverse_sqrt":
            decay_factor = jnp.sqrt(warmup_steps / step)
        elif decay == "constant":
            decay_factor = jnp.ones(())
        else:
            progress = jnp.clip((step - warmup_steps) / span, 0, 1)
            decay_factor = (
                1 - progress if decay == "linear" else (1 + jnp.cos(jnp.pi * progress)) / 2
            )
        return peak * jnp.minimum(step / warmup_steps, decay_factor)

    return schedule
