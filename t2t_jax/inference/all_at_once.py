"""Search and scoring for a model that is not autoregressive, with the arguments of `programs`."""

import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from t2t_jax.decoding import DecodeConfig, Hypotheses
from t2t_jax.decoding.beam import pick_beams
from t2t_jax.decoding.mask_predict import mask_predict
from t2t_jax.inference.batching import width_for
from t2t_jax.inference.programs import Inputs, Padded, TokenRules, TracedSettings, models
from t2t_jax.model import TransformerConfig, Weights
from t2t_jax.model.by_position import by_position, of_token
from t2t_jax.model.halves import Encoded
from t2t_jax.parallel.sharding import replicated

Configs = tuple[TransformerConfig, ...]  # of one model


def search(
    configs: Configs,
    decode: DecodeConfig,
    count: int,
    mesh: Mesh,
    weights: list[Weights],
    rules: TokenRules,
    traced: TracedSettings,
    inputs: Inputs,
) -> Hypotheses:
    """In two programs, so that the second is only as wide as the lengths that the first finds."""
    source, lengths = _likeliest_lengths(configs, decode.paths(count), mesh, weights, inputs.source)
    width = width_for(int(lengths.max()))
    return _fill(configs, decode.rounds, count, width, mesh, weights, rules, source, lengths)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _likeliest_lengths(
    configs: Configs, count: int, mesh: Mesh, weights: list[Weights], source: Padded
) -> tuple[Encoded, Int[Array, "batch count"]]:
    """A length of 0 stands for none: in an empty row, or where there are fewer to choose from."""
    (model,) = models(configs, weights, mesh)
    assert model.length
    encoded = model.run_encoder(source.tokens, source.segments)
    choices, log_probs = (x[:, 0] for x in model.length(encoded, 1))
    possible = (choices >= 2) & (choices <= model.config.position_limit)
    possible &= source.lengths[:, None] > 0
    best = jax.lax.top_k(jnp.where(possible, log_probs, -jnp.inf), count)[1]
    lengths = pick_beams(choices * possible, best)
    return encoded, jax.lax.with_sharding_constraint(lengths, replicated(mesh))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _fill(
    configs: Configs,
    rounds: int,
    count: int,
    width: int,
    mesh: Mesh,
    weights: list[Weights],
    rules: TokenRules,
    source: Encoded,
    lengths: Int[Array, "batch tried"],
) -> Hypotheses:
    (model,), (batch, tried) = models(configs, weights, mesh), lengths.shape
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


@functools.partial(jax.jit, static_argnums=(0, 1))
def log_likelihoods(
    configs: Configs, mesh: Mesh, weights: list[Weights], source: Padded, target: Padded
) -> Float[Array, " batch"]:
    """Under the first round: log P(length) + the sum of log P(word | source, length)."""
    (model,) = models(configs, weights, mesh)
    assert model.length
    encoded = model.run_encoder(source.tokens, source.segments)
    is_word = jnp.arange(target.tokens.shape[1]) < target.lengths[:, None] - 1
    blanks = jnp.where(is_word, model.config.pad_id, target.tokens)
    decoded = model.run_decoder(encoded, blanks, target.segments)
    sums = by_position(model, decoded, of_token, target.tokens).sum(1, where=is_word)
    sums += model.length.log_prob(encoded, target.lengths[:, None])[:, 0]
    return jax.lax.with_sharding_constraint(sums, replicated(mesh))
