"""The compiled programs that join the model to search and to scoring."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from t2t_jax.decoding import DecodeConfig, Hypotheses, Step, beam_search, greedy_search
from t2t_jax.layers import DecoderCache
from t2t_jax.model import Transformer, TransformerConfig, Weights, with_weights
from t2t_jax.parallel.sharding import gather, replicated


class Padded(NamedTuple):
    """One sentence to a row. A row that only fills up the batch has length 0."""

    tokens: Int[Array, "batch width"]
    lengths: Int[Array, " batch"]

    @property
    def segments(self) -> Int[Array, "batch width"]:
        return (jnp.arange(self.tokens.shape[1]) < self.lengths[:, None]).astype(jnp.int32)


class TokenKinds(NamedTuple):
    """What search has to know about the target vocabulary."""

    eos_id: int
    banned: Bool[Array, " vocab"]  # padding and the unknown token
    blank: Bool[Array, " vocab"]  # those that show nothing


class Beams(NamedTuple):
    """The state of `decoder_step`.

    All beams of a sentence write into one cache, which is never reordered. Each beam attends only
    to the slots that its ancestors wrote.
    """

    cache: DecoderCache
    ancestors: Bool[Array, "batch beams slots"]


def decoder_step(
    model: Transformer, source: Padded, beams: int, capacity: int
) -> tuple[Step[Beams], Beams]:
    """Encodes the source, and returns a step function for search with its first state."""
    slots = capacity * beams
    memory_mask = source.segments[:, None, :] > 0

    def step(state: Beams, tokens: Array, parents: Array, position: Array) -> tuple[Array, Beams]:
        own_slot = jax.nn.one_hot(position * beams + jnp.arange(beams), slots, dtype=bool)
        ancestors = jax.vmap(lambda rows, picked: rows[picked])(state.ancestors, parents) | own_slot
        x = model.embed(model.embedding, tokens, position[None, None])
        x, cache = model.decoder.extend(x, state.cache, ancestors, memory_mask)
        return jax.nn.log_softmax(model.logits(x)), Beams(cache, ancestors)

    cache = model.decoder.init_cache(model.encode(source.tokens, source.segments), slots)
    return step, Beams(cache, jnp.zeros((len(source.tokens), beams, slots), bool))


def visible_text_only(step: Step[Beams], kinds: TokenKinds) -> Step[Beams]:
    """Bans the special tokens, and any translation that would be an empty line."""

    def restricted(
        state: Beams, tokens: Array, parents: Array, position: Array
    ) -> tuple[Array, Beams]:
        log_probs, state = step(state, tokens, parents, position)
        is_end = jnp.arange(len(kinds.banned)) == kinds.eos_id
        # One blank may come first: SentencePiece begins many a sentence with a lone space.
        blank_so_far = (position == 1) & kinds.blank[tokens][:, :, None]
        banned = kinds.banned | (is_end & (position == 0)) | (kinds.blank & blank_so_far)
        return jnp.where(banned, -jnp.inf, log_probs), state

    return restricted


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def search(
    config: TransformerConfig,
    decode: DecodeConfig,
    mesh: Mesh,
    weights: Weights,
    kinds: TokenKinds,
    source: Padded,
) -> Hypotheses:
    """The best translation of each row, on every host."""
    model = with_weights(config, gather(weights, mesh))
    capacity = int(min(source.tokens.shape[1] + decode.extra_length, config.position_limit))
    caps = jnp.where(source.lengths > 0, source.lengths + decode.extra_length, 0)
    step, state = decoder_step(model, source, decode.beam_size, capacity)
    find = functools.partial(beam_search, beam_size=decode.beam_size, alpha=decode.length_penalty)
    found = (find if decode.beam_size > 1 else greedy_search)(
        visible_text_only(step, kinds),
        state,
        caps,
        capacity=capacity,
        start_id=config.start_id,
        eos_id=kinds.eos_id,
    )
    return jax.lax.with_sharding_constraint(found, replicated(mesh))  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=(0, 1))
def log_likelihoods(
    config: TransformerConfig, mesh: Mesh, weights: Weights, source: Padded, target: Padded
) -> Float[Array, " batch"]:
    """log P(target | source) of each row, on every host."""
    model = with_weights(config, gather(weights, mesh))
    features = model.features(source.tokens, target.tokens, source.segments, target.segments)

    def at_position(column: tuple[Array, Array]) -> Float[Array, " batch"]:
        log_probs = jax.nn.log_softmax(model.logits(column[0]))
        return jnp.take_along_axis(log_probs, column[1][:, None], axis=1)[:, 0]

    # A few positions at a time, so that the logits stay small.
    by_position = jax.lax.map(at_position, (features.swapaxes(0, 1), target.tokens.T), batch_size=8)
    sums = by_position.T.sum(1, where=target.segments > 0)
    return jax.lax.with_sharding_constraint(sums, replicated(mesh))  # type: ignore[no-any-return]
