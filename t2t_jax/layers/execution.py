"""How a stack is computed. None of this changes its weights, or its result beyond rounding."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from t2t_jax.layers.attention import AttentionFunction, scaled_dot_product_attention
from t2t_jax.layers.dropout import DropoutKey, split_key
from t2t_jax.layers.residual import NormFunction, Vectors, normalise

Layer = TypeVar("Layer")
Extra = TypeVar("Extra")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    attend: AttentionFunction = scaled_dot_product_attention
    remat: bool = False  # compute each layer again for its gradient: less memory, more time
    scan: bool = False  # compile one layer, and loop over it
    # Internal: `fast.py` has other forms of these two.
    norm: NormFunction = normalise
    relu: Callable[[Array], Array] | None = None  # in place of JAX's, which cannot be pickled

    def through(
        self,
        layers: Sequence[Layer],
        apply: Callable[[Layer, Vectors, DropoutKey], tuple[Vectors, Extra]],
        x: Vectors,
        dropout_key: DropoutKey,
    ) -> tuple[Vectors, list[Extra]]:
        """Internal: applies the layers to x in turn, each with a dropout key of its own.

        What else they return costs nothing under jit, unless it is used.
        """
        if self.remat:
            apply = jax.checkpoint(apply, prevent_cse=not self.scan)
        steps = list(zip(layers, split_key(dropout_key, len(layers)), strict=True))
        if self.scan:
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *steps)
            x, extra = jax.lax.scan(lambda x, step: apply(step[0], x, step[1]), x, stacked)
            return x, [jax.tree.map(operator.itemgetter(i), extra) for i in range(len(layers))]
        extras = []
        for layer, key in steps:
            x, extra = apply(layer, x, key)
            extras.append(extra)
        return x, extras
