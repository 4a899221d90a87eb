"""Finds the likeliest lengths, fills each by mask-predict, and ranks the results."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int

from t2t_jax.decoding import DecodeConfig, Hypotheses
from t2t_jax.decoding.beam import pick_beams
from t2t_jax.decoding.config import num_paths
from t2t_jax.decoding.padding import Padded, width_for
from t2t_jax.decoding.token_rules import TokenRules
from t2t_jax.model.by_position import by_position
from t2t_jax.model.extensions.non_autoregressive.mask_predict import mask_predict
from t2t_jax.model.outputs import EncoderDecoder, EncoderOutput
from t2t_jax.parallel.sharding import replicated

# Makes the model from its weights within a compiled program, of which it is a static argument.
Build = Callable[[Any], EncoderDecoder]


def search(
    build: Build,
    decode: DecodeConfig,
    count: int,
    mesh: Mesh,
    weights: Any,
    rules: TokenRules,
    source: Padded,
) -> Hypotheses:
    """Runs two programs, so that the second is only as wide as the lengths that the first finds."""
    encoded, lengths = _likeliest_lengths(build, num_paths(decode, count), mesh, weights, source)
    width = width_for(int(lengths.max()))
    return _fill(build, decode.rounds, count, width, mesh, weights, rules, encoded, lengths)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _likeliest_lengths(
    build: Build, count: int, mesh: Mesh, weights: Any, source: Padded
) -> tuple[EncoderOutput, Int[Array, "batch count"]]:
    """A length of 0 stands for none: in an empty row, or where there are fewer to choose from."""
    model = build(weights)
    encoded = model.run_encoder(source.tokens, source.segments)
    choices, log_probs = (x[:, 0] for x in model.decoder_kind.length_choices(encoded, 1))
    possible = (choices >= 2) & (choices <= model.position_embedding.limit)
    possible &= source.lengths[:, None] > 0
    best = jax.lax.top_k(jnp.where(possible, log_probs, -jnp.inf), count)[1]
    lengths = pick_beams(choices * possible, best)
    return encoded, jax.lax.with_sharding_constraint(lengths, replicated(mesh))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _fill(
    build: Build,
    rounds: int,
    count: int,
    width: int,
    mesh: Mesh,
    weights: Any,
    rules: TokenRules,
    source: EncoderOutput,
    lengths: Int[Array, "batch tried"],
) -> Hypotheses:
    model, (batch, tried) = build(weights), lengths.shape
    source = source.repeated(tried)
    to_end = lengths.reshape(-1, 1) - jnp.arange(width)

    def likeliest(log_probs: Array, to_end: Array) -> tuple[Array, Array]:
        # The last word must show, so that no translation is an empty line.
        banned = rules.banned | rules.is_end | (rules.blank & (to_end == 2)[:, None])
        allowed = jnp.where(banned, -jnp.inf, log_probs)
        return allowed.argmax(-1), allowed.max(-1)

    def fill(tokens: Array) -> tuple[Array, Array]:
        decoded = model.run_decoder(source, tokens, (to_end > 0).astype(int))
        return by_position(model, decoded, likeliest, to_end)

    ids = {"blank_id": model.config.pad_id, "eos_id": rules.eos_id}
    tokens, scores = mask_predict(fill, lengths.ravel(), width=width, rounds=rounds, **ids)
    scores = jnp.where(lengths > 0, scores.reshape(batch, tried), -jnp.inf)
    found = Hypotheses(tokens.reshape(batch, tried, width), lengths, scores)
    best = jax.lax.top_k(scores, count)[1]
    found = jax.tree.map(lambda x: pick_beams(x, best), found)
    return jax.lax.with_sharding_constraint(found, replicated(mesh))
