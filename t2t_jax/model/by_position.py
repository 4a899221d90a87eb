"""Applies the output layer a few positions at a time, so that its logits are never held whole."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.model.outputs import DecoderOutput, EncoderDecoder

Result = TypeVar("Result")

_POSITIONS = 8


def by_position(
    model: EncoderDecoder, decoded: DecoderOutput, reduce: Callable[..., Result], *extras: Array
) -> Result:
    """Calls reduce(log_probs, *extras) at each position, and stacks its results along the length.

    `log_probs` has the shape [batch, vocab], and each of `extras` is cut to [batch].
    """

    @jax.checkpoint
    def at(column: tuple[Array, ...]) -> Result:
        features, segments, *rest = column
        here = DecoderOutput(features[:, None], segments[:, None], decoded.source)
        return reduce(jax.nn.log_softmax(model.output_layer(here))[:, 0], *rest)

    columns = tuple(x.swapaxes(0, 1) for x in (decoded.features, decoded.segments, *extras))
    return jax.tree.map(jnp.transpose, jax.lax.map(at, columns, batch_size=_POSITIONS))


def of_token(
    log_probs: Float[Array, "batch vocab"], token: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    return jnp.take_along_axis(log_probs, token[:, None], axis=1)[:, 0]
