"""Noise on the decoder's inputs, so that it cannot lean on a clean prefix (Bowman et al. 2016)."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key

from t2t_jax.data.rows import Batch
from t2t_jax.model import EncoderOutput, Transformer
from t2t_jax.model.decoder_kind import TrainingInputs
from t2t_jax.training.likelihood import InputPolicy
from t2t_jax.training.step import StepContext


@dataclasses.dataclass(frozen=True)
class InputNoise:
    """Corrupts each input token with probability `rate`. The tokens to predict stay as they are.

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
