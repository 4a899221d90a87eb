"""The training step: one jitted function from a state and a batch to the next state."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key

from t2t_jax.data.rows import Batch
from t2t_jax.layers import Execution
from t2t_jax.model import Transformer, TransformerConfig, Weights, get_weights, with_weights
from t2t_jax.parallel.sharding import by_rows, gather, tree_shardings
from t2t_jax.storage.model_folder import Description
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.kernels import attention_function, choose_kernel, compiler_options
from t2t_jax.training.loss import LossSums
from t2t_jax.training.objectives import Moment, make_objective
from t2t_jax.training.optimizer import make_optimizer
from t2t_jax.training.schedule import paper_peak, warmup_schedule


class Tally(NamedTuple):
    """Totals since the last line of the log. They stay on the devices until then."""

    sums: LossSums
    gradient_norm: Float[Array, ""]  # the largest
    skipped: Int[Array, ""]  # steps whose gradient was not finite
    longest_skip: Int[Array, ""]  # the most of those in a row

    @classmethod
    def empty(cls) -> "Tally":
        return cls(LossSums(*jnp.zeros(3)), jnp.zeros(()), *jnp.zeros(2, jnp.int32))


class TrainState(NamedTuple):
    step: Int[Array, ""]  # how many are done
    weights: Weights
    optimizer: optax.OptState
    skipped_in_a_row: Int[Array, ""]
    tally: Tally


class Trainer:
    """Makes and advances a `TrainState` that is spread over a mesh."""

    def __init__(
        self,
        model: TransformerConfig,
        config: TrainConfig,
        mesh: Mesh,
        seed: int,
        row_length: int,
        description: Description | None = None,
    ) -> None:
        platform = mesh.devices.flat[0].platform
        self.model = dataclasses.replace(model, dtype=model.dtype_on(platform))
        self.config, self.mesh, self.seed = config, mesh, seed
        self.attention = choose_kernel(config.attention, model, platform, row_length)
        self.execution = Execution(
            attend=attention_function(self.attention, mesh),
            remat=config.remat,
            scan=config.scan_layers,
        )
        peak = config.learning_rate or paper_peak(model.d_model, config.warmup_steps)
        self.schedule = warmup_schedule(
            peak, config.warmup_steps, config.schedule, config.decay_steps
        )
        self.optimizer = make_optimizer(config)
        self.objective = make_objective(model, config, mesh, description)

        shapes = jax.eval_shape(self._initial_state)
        self.shardings: TrainState = tree_shardings(shapes, mesh)
        self.abstract_state: TrainState = jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            shapes,
            self.shardings,
        )
        self.empty_tally = jax.jit(Tally.empty, out_shardings=self.shardings.tally)
        self.step = jax.jit(
            self._step,
            in_shardings=(self.shardings, by_rows(mesh)),
            out_shardings=self.shardings,
            donate_argnums=0,
            compiler_options=compiler_options(platform),
        )

    def _key(self, purpose: int) -> Key[Array, ""]:
        return jax.random.fold_in(jax.random.key(self.seed), purpose)

    def initial_state(self, weights: Weights | None = None) -> TrainState:
        """With the given weights, or else with random ones."""
        weights = weights and jax.device_put(weights, self.shardings.weights)
        return jax.jit(self._initial_state, out_shardings=self.shardings)(weights)

    def _initial_state(self, weights: Weights | None = None) -> TrainState:
        weights = weights or get_weights(Transformer(self.model, rngs=nnx.Rngs(self._key(0))))
        zero = jnp.zeros((), jnp.int32)
        return TrainState(zero, weights, self.optimizer.init(weights), zero, Tally.empty())

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        gradients, sums = self._accumulate(state.weights, batch, state.step)
        gradients = jax.tree.map(lambda g: g / jnp.maximum(sums.tokens, 1), gradients)

        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.weights)
        rate = self.schedule(state.step)
        weights = jax.tree.map(lambda w, update: w - rate * update, state.weights, updates)

        norm = optax.tree.norm(gradients)
        finite = jnp.isfinite(norm)
        weights, optimizer, sums, norm = optax.tree.where(
            finite,
            (weights, optimizer, sums, norm),
            (state.weights, state.optimizer, optax.tree.zeros_like(sums), 0.0),
        )
        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        tally = Tally(
            sums=optax.tree.add(state.tally.sums, sums),
            gradient_norm=jnp.maximum(state.tally.gradient_norm, norm),
            skipped=state.tally.skipped + ~finite,
            longest_skip=jnp.maximum(state.tally.longest_skip, in_a_row),
        )
        return TrainState(state.step + 1, weights, optimizer, in_a_row, tally)

    def _accumulate(
        self, weights: Weights, batch: Batch, step: Int[Array, ""]
    ) -> tuple[Weights, LossSums]:
        """The gradient of the summed loss, one micro-batch at a time."""
        gradient = jax.grad(functools.partial(self._loss, step), has_aux=True)
        parts, numbers = self.config.micro_batches, jnp.arange(len(batch.target))
        if parts == 1:
            return gradient(weights, batch, numbers)
        # Every k-th row, so that each micro-batch is spread over all devices.
        rows = jax.tree.map(
            lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), (batch, numbers)
        )
        zeros = (optax.tree.zeros_like(weights), Tally.empty().sums)
        return jax.lax.scan(
            lambda total, part: (optax.tree.add(total, gradient(weights, *part)), None), zeros, rows
        )[0]

    def _loss(
        self, step: Int[Array, ""], weights: Weights, batch: Batch, numbers: Int[Array, " rows"]
    ) -> tuple[Float[Array, ""], LossSums]:
        def keys(purpose: int) -> Key[Array, " rows"]:
            # By the step and a row's number in the global batch, not by its device.
            step_key = jax.random.fold_in(self._key(purpose), step)
            return jax.vmap(jax.random.fold_in, (None, 0))(step_key, numbers)

        model = with_weights(self.model, gather(weights, self.mesh), self.execution)
        sums = self.objective(model, batch, Moment(step, dropout_keys=keys(1), draw_keys=keys(2)))
        return sums.loss, sums
