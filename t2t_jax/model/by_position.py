"""Uses the output layer a few positions at a time, so that its scores are never held whole."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t_jax.model.halves import Decoded
from t2t_jax.model.transformer import Transformer

Result = TypeVar("Result")

_POSITIONS = 8


def by_position(
    model: Transformer, decoded: Decoded, reduce: Callable[..., Result], *extras: Array
) -> Result:
    """reduce(log_probs of [batch, vocab], *extras of [batch]) at each position: [batch, length]."""

    @jax.checkpoint
    def at(column: tuple[Array, ...]) -> Result:
        features, segments, *rest = column
        here = Decoded(features[:, None], segments[:, None], decoded.source)
        return reduce(model.log_probs(here)[:, 0], *rest)

    columns = tuple(x.swapaxes(0, 1) for x in (decoded.features, decoded.segments, *extras))
    return jax.tree.map(jnp.transpose, jax.lax.map(at, columns, batch_size=_POSITIONS))


def of_token(
    log_probs: Float[Array, "batch vocab"], token: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    return jnp.take_along_axis(log_probs, token[:, None], axis=1)[:, 0]
