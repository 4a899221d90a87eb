"""Adaptive computation time (Graves 2016) for each token of the encoder (Dehghani et al. 2019)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from t2t_jax.layers.dropout import DropoutKey
from t2t_jax.layers.encoder import EncoderLayer, Terms
from t2t_jax.layers.execution import Execution, run_layers
from t2t_jax.layers.linear import Linear
from t2t_jax.layers.residual import Vectors

THRESHOLD = 0.99  # below 1, so that a token can halt after a single layer


class _Progress(NamedTuple):
    x: Vectors
    total: Float[Array, "batch length"]  # of the halting probabilities so far
    remainder: Float[Array, "batch length"]  # 1 minus their sum before the token's latest layer
    depth: Float[Array, "batch length"]
    mean: Vectors  # of its states so far, weighted by them


class AdaptiveDepth(nnx.Module):
    """After each layer a token gets a probability h of halting, and halts once those sum to 0.99.

    Its output is the mean of its states, weighted by h and, for its last layer N, by the remainder
    R that makes the weights sum to 1. It pays `ponder_cost` (N + R). Others go on attending to the
    state that it halted in. Every layer is still computed for every token, so no time is saved.
    """

    def __init__(self, d_model: int, layers: int, ponder_cost: float, *, rngs: nnx.Rngs) -> None:
        self.ponder_cost = ponder_cost
        self.halting = Linear(d_model, 1, use_bias=True, gain=0.1, rngs=rngs)
        # At first h is about 1 / (layers + 1), so that every layer is used and learns.
        self.halting.bias = nnx.Param(jnp.full(1, -jnp.log(layers)))

    def __call__(
        self,
        execution: Execution,
        layers: Sequence[EncoderLayer],
        apply: Callable[..., tuple[Vectors, Any]],
        x: Vectors,
        dropout_key: DropoutKey,
    ) -> tuple[Vectors, list[Any], Terms]:
        def advance(layer: EncoderLayer, now: _Progress, key: DropoutKey) -> tuple[_Progress, Any]:
            (output, seen), running = apply(layer, now.x, key), now.total < THRESHOLD
            # A pre-norm stack's states grow from layer to layer.
            logits = self.halting(jax.nn.standardize(output.astype(jnp.float32)))[..., 0]
            h = jnp.where(running, jax.nn.sigmoid(logits), 0)
            return _Progress(
                x=jnp.where(running[..., None], output, now.x),
                total=now.total + h,
                remainder=jnp.where(running, 1 - now.total, now.remainder),
                depth=now.depth + running,
                mean=now.mean + h[..., None] * output,
            ), seen

        zeros = jnp.zeros_like(x, jnp.float32)
        start = _Progress(x, zeros[..., 0], zeros[..., 0], zeros[..., 0], zeros)
        end, seen = run_layers(execution, layers, advance, start, dropout_key)
        # This turns the weight of each token's last state from h into the remainder.
        mean = end.mean + (1 - end.total)[..., None] * end.x
        cost = self.ponder_cost * (end.depth + end.remainder)
        return mean.astype(x.dtype), seen, {"ponder_loss": cost, "depth": end.depth}
