"""The training step: one jitted function from a state and a batch to the next state."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key

from t2t_jax.compatibility import Capability
from t2t_jax.data.rows import Batch
from t2t_jax.layers import Execution
from t2t_jax.model import TransformerConfig, Weights, get_weights, with_weights
from t2t_jax.model.config import dtype_on, needs
from t2t_jax.model.factory import build_model, in_stages
from t2t_jax.model.low_rank import merged, new_adapters, with_adapters
from t2t_jax.model.support import supports
from t2t_jax.model.weights import holding
from t2t_jax.parallel.chips import chip_of
from t2t_jax.parallel.sharding import by_rows, gather, put_weights, replicated, state_shardings
from t2t_jax.storage.lazy_weights import StoredWeights
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.freezing import Partition, partition
from t2t_jax.training.kernels import attention_function, choose_kernel, compiler_options
from t2t_jax.training.loss import LossSums
from t2t_jax.training.objective import make_objective
from t2t_jax.training.optimizer import make_optimizer
from t2t_jax.training.schedule import paper_peak, warmup_schedule
from t2t_jax.training.step_context import StepContext
from t2t_jax.training.tuning import Tuning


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
    weights: Weights  # those that are trained
    optimizer: optax.OptState
    skipped_in_a_row: Int[Array, ""]
    tally: Tally
    frozen: Weights = {}  # noqa: RUF012

    def model_weights(self) -> Weights:
        """Returns all weights of the model as it now is, with any adapters merged."""
        return merged(self.frozen | self.weights)


class Trainer:
    """Makes and advances a `TrainState` that is spread over a mesh."""

    def __init__(
        self,
        model: TransformerConfig,
        config: TrainConfig,
        mesh: Mesh,
        seed: int,
        row_length: int,
        spec: ModelSpec | None = None,
        tuning: Tuning | None = None,
        parts: Partition | None = None,
    ) -> None:
        self.chip = chip = chip_of(mesh)
        self.model = dataclasses.replace(model, dtype=dtype_on(model, chip))
        self.tuning = tuning = (tuning or Tuning.on(chip, config.tuned)).for_model(self.model)
        self.config, self.mesh, self.seed = config, mesh, seed
        self.partition = parts or partition(model, config)
        # The layers would cast frozen matrices anyway, so half the memory is enough for them.
        self.frozen_dtype = (
            self.model.dtype if supports(model, Capability.EARLY_CAST) else "float32"
        )
        self.attention = choose_kernel(config.attention, model, chip, row_length)
        attend = attention_function(self.attention, mesh)
        self.execution = tuning.execution(
            Execution(attend=attend, remat=config.remat, scan=config.scan_layers)
        )
        peak = config.learning_rate or paper_peak(model.d_model, config.warmup_steps)
        self.schedule = warmup_schedule(
            peak, config.warmup_steps, config.schedule, config.decay_end
        )
        self.optimizer = make_optimizer(config, mesh, self.model.dtype)
        self.objective = make_objective(config, mesh, spec, tuning.output_loss(chip))

        frozen = {
            name: jax.ShapeDtypeStruct(shape, self.frozen_dtype if shape[1:] else "float32")
            for name, shape in self.partition.frozen.items()
        }
        shapes = jax.eval_shape(self._initial_state)._replace(frozen=frozen)
        self.shardings: TrainState = state_shardings(shapes, frozen | shapes.weights, mesh)
        self.abstract_state: TrainState = jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            shapes,
            self.shardings,
        )
        self._make_state = jax.jit(
            self._initial_state, out_shardings=self.shardings._replace(frozen={})
        )
        self.empty_tally = jax.jit(Tally.empty, out_shardings=self.shardings.tally)
        self._statistics = jax.jit(self._find_statistics, out_shardings=replicated(mesh))
        self.step = jax.jit(
            self._step,
            in_shardings=(self.shardings, by_rows(mesh)),
            out_shardings=self.shardings,
            donate_argnums=0,
            compiler_options=compiler_options(chip.platform, tuning.compiler),
        )

    def statistics(self, state: TrainState, batch: Batch) -> dict[str, float]:
        """Returns what the model's parts add to a line of the log, as found on this batch."""
        if not needs(self.model, Capability.ENCODER_STATES):
            return {}
        found = self._statistics(state.model_weights(), batch)
        return {name: float(x) for name, x in found.items()}

    def _find_statistics(self, weights: Weights, batch: Batch) -> dict[str, Array]:
        model = with_weights(self.model, gather(weights, self.mesh), self.execution)
        halting = model.run_encoder(batch.source, batch.source_segments).halting
        return (
            {"mean_depth": halting.depth.mean(where=batch.source_segments > 0)} if halting else {}
        )

    def _key(self, purpose: int) -> Key[Array, ""]:
        return jax.random.fold_in(jax.random.key(self.seed), purpose)

    def initial_state(self, weights: StoredWeights | None = None) -> TrainState:
        """Returns the state of step 0, with random weights in place of any that are not given.

        The frozen weights are left to `with_frozen`.
        """
        given = {name: x for name, x in (weights or {}).items() if name in self.partition.trained}
        return self._make_state(put_weights(given, self.mesh))

    def initial_frozen(self, weights: StoredWeights | None = None) -> StoredWeights:
        """Returns the frozen weights: the given ones, and random ones for the rest."""
        given = {name: x for name, x in (weights or {}).items() if name in self.partition.frozen}
        lacking = self.partition.frozen.keys() - given
        return given | (jax.jit(lambda: self._random(lacking))() if lacking else {})

    def with_frozen(self, state: TrainState, frozen: StoredWeights) -> TrainState:
        return state._replace(frozen=put_weights(frozen, self.mesh, self.frozen_dtype))

    def _random(self, names: Collection[str]) -> Weights:
        new = build_model(self.model, nnx.Rngs(self._key(0)), Execution())
        rank = self.config.lora_rank
        weights = get_weights(new) | (new_adapters(new, rank, self._key(3)) if rank else {})
        return {name: weight for name, weight in weights.items() if name in names}

    def _initial_state(self, weights: Weights | None = None) -> TrainState:
        weights = self._random(self.partition.trained) | (weights or {})
        zero = jnp.zeros((), jnp.int32)
        return TrainState(zero, weights, self.optimizer.init(weights), zero, Tally.empty())

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        gradients, sums = self.gradients(state.weights, batch, state.step, state.frozen)
        tokens = jnp.maximum(sums.tokens, 1)
        norm = self.tuning.gradient_norm(gradients) / tokens
        clipping = jnp.maximum(norm / self.config.clip_norm, 1) if self.config.clip_norm else 1
        gradients = jax.tree.map(lambda g: g / (tokens * clipping), gradients)

        updates, optimizer = self.optimizer.update(gradients, state.optimizer, state.weights)
        rate = self.schedule(state.step)
        updates = self.tuning.grouped(updates)
        weights = jax.tree.map(lambda w, update: w - rate * update, state.weights, updates)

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
        return TrainState(state.step + 1, weights, optimizer, in_a_row, tally, state.frozen)

    def gradients(
        self, weights: Weights, batch: Batch, step: Int[Array, ""], frozen: Weights | None = None
    ) -> tuple[Weights, LossSums]:
        """Returns the gradient of the batch's summed loss, and its sums."""

        def keys(purpose: int) -> Key[Array, " rows"]:
            # By the step and a row's number in the global batch, not by its device.
            step_key = jax.random.fold_in(self._key(purpose), step)
            return jax.vmap(jax.random.fold_in, (None, 0))(step_key, jnp.arange(len(batch.target)))

        def loss(weights: Weights, rows: tuple[Batch, Array, Array]) -> tuple[Array, LossSums]:
            batch, dropout_keys, sampling_keys = rows
            model = with_adapters(holding(self.model, weights, self.execution), weights)
            self.tuning.set_products(model, self.chip)
            sums = self.objective(
                in_stages(model), batch, StepContext(step, dropout_keys, sampling_keys)
            )
            return sums.loss, sums

        rows, parts = (batch, keys(1), keys(2)), self.config.micro_batches
        with self.chip.precision(self.model.dtype):
            return self.tuning.gradients(
                loss, weights, frozen or {}, rows, parts, self.mesh, self.model.dtype
            )
