"""Adaptive computation time (Graves 2016) for each token of the encoder (Dehghani et al. 2019)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.compatibility import Capability, Traits
from t2t_jax.layers.depth import Depth, Halting
from t2t_jax.layers.linear import Linear
from t2t_jax.layers.residual import Vectors

THRESHOLD = 0.99  # below 1, so that a token can halt after a single layer


class _Progress(NamedTuple):
    total: Float[Array, "batch length"]  # of the halting probabilities so far
    remainder: Float[Array, "batch length"]  # 1 minus their sum before the token's latest layer
    depth: Float[Array, "batch length"]
    mean: Float[Array, "batch length d_model"]  # of its states so far, weighted by them


class AdaptiveDepth(Depth):
    """After each layer a token gets a probability h of halting, and halts once those sum to 0.99.

    Its output is the mean of its states, weighted by h and, for its last layer N, by the remainder
    R that makes the weights sum to 1. It pays `ponder_cost` (N + R). Others go on attending to the
    state that it halted in. Every layer is still computed for every token, so no time is saved.
    """

    traits = Traits(
        ~Capability.EXPORT, needs=Capability.ENCODER_STATES | Capability.TEACHER_FORCING
    )

    def __init__(self, d_model: int, layers: int, ponder_cost: float, *, rngs: nnx.Rngs) -> None:
        self.ponder_cost = ponder_cost
        self.halting = Linear(d_model, 1, use_bias=True, gain=0.1, rngs=rngs)
        # At first h is about 1 / (layers + 1), so that every layer is used and learns.
        self.halting.bias = nnx.Param(jnp.full(1, -jnp.log(layers)))

    def start(self, x: Vectors) -> _Progress:
        zeros = jnp.zeros_like(x, jnp.float32)
        return _Progress(zeros[..., 0], zeros[..., 0], zeros[..., 0], zeros)

    def advance(
        self, x: Vectors, output: Vectors, progress: _Progress
    ) -> tuple[Vectors, _Progress]:
        running = progress.total < THRESHOLD
        # A pre-norm stack's states grow from layer to layer.
        h = jax.nn.sigmoid(self.halting(jax.nn.standardize(output.astype(jnp.float32))))[..., 0]
        h = jnp.where(running, h, 0)
        return jnp.where(running[..., None], output, x), _Progress(
            total=progress.total + h,
            remainder=jnp.where(running, 1 - progress.total, progress.remainder),
            depth=progress.depth + running,
            mean=progress.mean + h[..., None] * output,
        )

    def finish(self, x: Vectors, progress: _Progress) -> tuple[Vectors, Halting]:
        # x is each token's last state, whose weight this turns from h into the remainder.
        mean = progress.mean + (1 - progress.total)[..., None] * x
        cost = self.ponder_cost * (progress.depth + progress.remainder)
        return mean.astype(x.dtype), Halting(progress.depth, cost)
