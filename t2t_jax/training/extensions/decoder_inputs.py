"""Decoder inputs that differ from the reference, as the model's own output will in search."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key

from t2t_jax.data.rows import Batch
from t2t_jax.model import EncoderOutput, Transformer
from t2t_jax.model.decoder_kind import TrainingInputs
from t2t_jax.model.outputs import by_position
from t2t_jax.training.likelihood import InputPolicy
from t2t_jax.training.step import StepContext


@dataclasses.dataclass(frozen=True)
class ScheduledSampling:
    """Shows the decoder some of its own predictions, so that it learns to go on after a mistake.

    It takes two parallel passes (Mihaylova and Martins 2019).
    """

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


@dataclasses.dataclass(frozen=True)
class InputNoise:
    """Corrupts each input token with probability `rate`. The tokens to predict stay as they are.

    This is the noise of Bowman et al. (2016).
    Half of them are dropped, which leaves the padding token in their place. The others are
    replaced by a token that is drawn evenly from the vocabulary.
    """

    rate: float
    clean: InputPolicy

    def __call__(
        self, model: Transformer, source: EncoderOutput, batch: Batch, context: StepContext
    ) -> TrainingInputs:
        def corrupted(tokens: Array, key: Key[Array, ""]) -> Array:
            # The row's key itself is left to `clean`, whose choices must not tie in with these.
            chance_key, token_key = jax.random.split(jax.random.fold_in(key, 1))
            chance = jax.random.uniform(chance_key, tokens.shape)
            other = jax.random.randint(token_key, tokens.shape, 0, model.config.vocab_size)
            fates = [chance < self.rate / 2, chance < self.rate]
            return jnp.select(fates, [model.config.pad_id, other], tokens)

        inputs = self.clean(model, source, batch, context)
        return inputs._replace(tokens=jax.vmap(corrupted)(inputs.tokens, context.sampling_keys))
