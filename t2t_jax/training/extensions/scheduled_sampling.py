"""Scheduled sampling in two parallel passes (Mihaylova and Martins 2019)."""

import dataclasses

import jax
import jax.numpy as jnp

from t2t_jax.data.rows import Batch
from t2t_jax.model import EncoderOutput, Transformer
from t2t_jax.model.decoder_kind import TrainingInputs
from t2t_jax.model.outputs import by_position
from t2t_jax.training.step import StepContext


@dataclasses.dataclass(frozen=True)
class ScheduledSampling:
    """Shows the decoder some of its own predictions, so that it learns to go on after a mistake."""

    highest_rate: float
    ramp_steps: int  # in which the rate rises from 0

    def __call__(
        self, model: Transformer, source: EncoderOutput, batch: Batch, context: StepContext
    ) -> TrainingInputs:
        model, source = jax.lax.stop_gradient((model, source))
        first_pass = model.run_decoder(source, batch.target, batch.target_segments)
        predicted = by_position(model, first_pass, lambda log_probs: log_probs.argmax(-1))
        rate = self.highest_rate * jnp.minimum(context.step / self.ramp_steps, 1)
        uniform = jax.vmap(lambda key: jax.random.uniform(key, predicted.shape[1:]))
        replaced = uniform(context.sampling_keys) < rate
        mixed = jnp.where(replaced, predicted, batch.target)
        return TrainingInputs(mixed, batch.target_segments > 0)
