"""Decoding without a cache, for a user's model that may compute anything from the whole prefix."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from t2t_jax.decoding import Step
from t2t_jax.decoding.beam import pick_beams
from t2t_jax.model import DecoderOutput, Transformer
from t2t_jax.model.outputs import Source

Prefixes = Int[Array, "batch beams capacity"]


def start_uncached(
    model: Transformer, source: Source, segments: Source, *, capacity: int, beams: int
) -> tuple[Step[Prefixes], Prefixes]:
    """Stands in for `Transformer.start_decoding`. Each step runs the decoder as training does."""
    encoded = model.run_encoder(source, segments).repeated(beams)

    def step(
        prefixes: Prefixes, tokens: Array, parents: Array, position: Array
    ) -> tuple[Array, Prefixes]:
        index = jnp.arange(capacity)
        prefixes = jnp.where(
            index == position - 1, tokens[..., None], pick_beams(prefixes, parents)
        )
        target = prefixes.reshape(-1, capacity)
        decoded = model.run_decoder(encoded, target, jnp.zeros_like(target) + (index <= position))
        newest = decoded.features[:, position, None], decoded.segments[:, position, None]
        logits = model.output_layer(DecoderOutput(*newest, encoded))
        return jax.nn.log_softmax(logits).reshape(*tokens.shape, -1), prefixes

    return step, jnp.zeros((len(source), beams, capacity), jnp.int32)
