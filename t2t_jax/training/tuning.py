"""Chooses between the plain and the fast form of each part of the step."""

import dataclasses
import functools
from collections.abc import Callable

import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from t2t_jax.compatibility import Capability
from t2t_jax.layers import Execution
from t2t_jax.layers.fast import lean_normalise, lean_relu
from t2t_jax.model import Transformer, TransformerConfig
from t2t_jax.model.support import supports
from t2t_jax.model.weights import Weights, cast_linear
from t2t_jax.parallel.chips import Chip
from t2t_jax.training.cpu_product import use_cpu_product
from t2t_jax.training.fast_loss import fast_output_loss
from t2t_jax.training.gradients import Loss, Rows, gradients_by_compiler, gradients_by_device
from t2t_jax.training.grouping import grouped, grouped_norm
from t2t_jax.training.loss import LossSums, output_loss

_LOGITS_SHARE = 1 / 32  # of a device's memory; their exponentials take as much again


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tuning:
    """Each switch picks a fast form, which changes the result only by rounding.

    `train.tuned` turns all of them on or off. The benchmarks try them one by one.
    """

    norm: bool
    relu: bool
    loss: bool
    exchange: bool  # of gradients between devices
    grouping: bool  # of weights of one shape
    compiler: bool  # the options of `kernels.compiler_options`, and `cpu_product`

    @classmethod
    def all(cls, on: bool) -> "Tuning":
        return cls(**{field.name: on for field in dataclasses.fields(cls)})

    @classmethod
    def on(cls, chip: Chip, tuned: bool | None) -> "Tuning":
        """Resolves `train.tuned`. A TPU's compiler has seen only the plain forms so far."""
        return cls.all(chip.platform != "tpu" if tuned is None else tuned)

    def for_model(self, model: TransformerConfig) -> "Tuning":
        """Leaves out what gains too little in the model's dtype, or could change its result."""
        if model.dtype == "float32":  # little would be saved, and the rounding would change
            return dataclasses.replace(self, norm=False, loss=False, grouping=False)
        grouping = self.grouping and supports(model, Capability.EARLY_CAST)
        return dataclasses.replace(self, grouping=grouping)

    def execution(self, plain: Execution) -> Execution:
        return dataclasses.replace(
            plain,
            norm=lean_normalise if self.norm else plain.norm,
            relu=lean_relu if self.relu else plain.relu,
        )

    def set_products(self, model: Transformer, chip: Chip) -> None:
        if self.compiler and chip.platform == "cpu":
            use_cpu_product(model)

    def output_loss(self, chip: Chip) -> Callable[..., LossSums]:
        fast = functools.partial(fast_output_loss, most_bytes=_LOGITS_SHARE * chip.memory)
        return fast if self.loss else output_loss

    def gradients(
        self,
        loss: Loss,
        weights: Weights,
        frozen: Weights,
        rows: Rows,
        parts: int,
        mesh: Mesh,
        dtype: str,
    ) -> tuple[Weights, LossSums]:
        if self.grouping:
            weights = cast_linear(grouped(weights), dtype)
        if self.exchange and mesh.shape["tensor"] == 1:
            return gradients_by_device(loss, weights, frozen, rows, parts, mesh, dtype)
        return gradients_by_compiler(loss, weights, frozen, rows, parts, mesh)

    def gradient_norm(self, gradients: Weights) -> Float[Array, ""]:
        return grouped_norm(gradients) if self.grouping else optax.tree.norm(gradients)

    def grouped(self, updates: Weights) -> Weights:
        return grouped(updates) if self.grouping else updates
