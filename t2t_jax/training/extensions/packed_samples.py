"""Samples translations of packed rows. A sample is a packed row too, so nothing is unpacked."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from t2t_jax.data.vocabulary import Tokenizer
from t2t_jax.decoding import sample
from t2t_jax.decoding.combinators import force_token
from t2t_jax.layers import DecoderCache, SegmentMask
from t2t_jax.layers.cache import advance_beams
from t2t_jax.layers.segments import Segments, most_sentences, sentence_lengths
from t2t_jax.model import Transformer
from t2t_jax.model.outputs import DecoderOutput, EncoderOutput

STRETCH = 1.5  # a sample ends at this many times its reference's length, so that all of them fit


class Samples(NamedTuple):
    tokens: Int[Array, "rows samples length"]
    segments: Int[Array, "rows samples length"]


class _Cursor(NamedTuple):
    """Where each sample wrote its last token."""

    cache: DecoderCache
    sentence: Int[Array, "rows samples"]
    position: Int[Array, "rows samples"]


def sample_rows(
    model: Transformer,
    source: EncoderOutput,
    references: Segments,
    keys: Key[Array, " rows"],
    tokenizer: Tokenizer,
    count: int,
    temperature: float,
) -> Samples:
    """Draws `count` samples of each row, translating its sentences one after the other."""
    config, eos_id = model.config, tokenizer.eos_id
    capacity = int(STRETCH * references.shape[1])
    caps = (STRETCH * sentence_lengths(references, most_sentences(references))).astype(int)
    banned = tokenizer.banned(config.vocab_size)

    def step(
        cursor: _Cursor, tokens: Array, parents: Array, slot: Array
    ) -> tuple[Float[Array, "rows samples vocab"], _Cursor]:
        anew = tokens == eos_id
        sentence, position = cursor.sentence + anew, jnp.where(anew, 0, cursor.position + 1)
        cache = cursor.cache._replace(ancestors=cursor.cache.ancestors & ~anew[:, :, None])
        view, cache = advance_beams(cache, parents, SegmentMask(sentence, source.segments))
        x, past = model.step_decoder(jnp.where(anew, config.start_id, tokens), position, view)
        log_probs = jax.nn.log_softmax(model.output_layer(DecoderOutput(x, sentence, source)))

        cap = jnp.take_along_axis(caps, sentence - 1, axis=1, mode="fill", fill_value=0)
        forced = jnp.select([cap == 0, position + 1 >= cap], [config.pad_id, eos_id], -1)
        allowed = jnp.where(forced[:, :, None] < 0, jnp.where(banned, -jnp.inf, log_probs), 0)
        return force_token(forced, allowed), _Cursor(cache._replace(past=past), sentence, position)

    zeros = jnp.zeros((len(references), count), int)
    start = _Cursor(
        model.decoder.init_cache(source.for_decoder, capacity=capacity, beams=count), zeros, zeros
    )
    tokens = sample(
        step,
        start,
        caps.sum(1),
        keys,
        capacity=capacity,
        start_id=eos_id,
        eos_id=config.pad_id,  # a row ends after its last sentence
        num_samples=count,
        temperature=temperature,
    ).tokens
    sentence = 1 + (tokens == eos_id).cumsum(-1) - (tokens == eos_id)
    return Samples(tokens, jnp.where(sentence <= references.max(1)[:, None, None], sentence, 0))
