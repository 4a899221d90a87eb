"""The gradient of a batch that is sharded and split into micro-batches."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t_jax.model import Weights
from t2t_jax.parallel.sharding import BATCH_AXES, on_each_device, weight_spec

Rows = Any  # a tree of arrays whose first axis is the batch's rows
Sums = Any  # a tree of totals over the rows
Loss = Callable[[Weights, Rows], tuple[Float[Array, ""], Sums]]


def gradients_by_device(
    loss: Loss,
    weights: Weights,
    frozen: Weights,
    rows: Rows,
    parts: int,
    no_sums: Sums,
    mesh: Mesh,
    dtype: DTypeLike,
) -> tuple[Weights, Sums]:
    """Returns the gradients and loss sums, accumulated per device in float32 and all-reduced once.

    Matrices are communicated in `dtype`. With FSDP, each micro-batch all-gathers them and
    reduce-scatters their gradients, so that a device keeps only its shard between micro-batches.
    The mesh must have no tensor parallelism, since the layers here are unaware of split heads.
    """
    axes = [axis for axis in BATCH_AXES if mesh.shape[axis] > 1]
    specs, frozen_specs = (
        {name: P(*(a if a in axes else None for a in weight_spec(name))) for name in group}
        for group in (weights, frozen)
    )

    def gathered(weight: Array, spec: P) -> Array:
        if "fsdp" not in spec:
            return weight
        whole = jax.lax.all_gather(
            weight.astype(dtype), "fsdp", axis=spec.index("fsdp"), tiled=True
        )
        return whole.astype(weight.dtype)

    def summed(gradient: Array, spec: P) -> Array:
        if not (replica_axes := tuple(axis for axis in axes if axis not in spec)):
            return gradient
        sent = gradient.astype(dtype) if gradient.ndim > 1 else gradient
        return jax.lax.psum(sent, replica_axes).astype(gradient.dtype)

    def total(shards: Weights, frozen: Weights, rows: Rows) -> tuple[Weights, Sums]:
        def local_loss(shards: Weights, rows: Rows) -> tuple[Float[Array, ""], Sums]:
            return loss(jax.tree.map(gathered, frozen | shards, frozen_specs | specs), rows)

        gradients, sums = accumulated(local_loss, shards, rows, parts, no_sums)
        return jax.tree.map(summed, gradients, specs), jax.lax.psum(sums, tuple(axes))

    in_specs = specs, frozen_specs, P(BATCH_AXES)
    return on_each_device(total, mesh, in_specs, (specs, P()))(weights, frozen, rows)


def accumulated(
    loss: Loss, weights: Weights, rows: Rows, parts: int, no_sums: Sums
) -> tuple[Weights, Sums]:
    """Returns the gradients and sums of `parts` micro-batches, whose collectives each has anew."""
    gradient = functools.partial(jax.grad(loss, has_aux=True), weights)
    if parts == 1:
        gradients, sums = gradient(rows)
        return optax.tree.cast(gradients, jnp.float32), sums
    # A micro-batch takes every k-th row, so that it is spread over all devices.
    rows = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), rows)
    zeros = optax.tree.zeros_like(weights, jnp.float32), no_sums
    return jax.lax.scan(
        lambda total, part: (optax.tree.add(total, gradient(part)), None), zeros, rows
    )[0]
