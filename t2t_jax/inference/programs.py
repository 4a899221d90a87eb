"""The compiled programs that join the model to search and to scoring."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, Float, Int

from t2t_jax.decoding import (
    DecodeConfig,
    Hypotheses,
    Step,
    beam_search,
    ensemble,
    greedy_search,
    sample,
    with_prefix,
)
from t2t_jax.decoding.combinators import mean_probability
from t2t_jax.decoding.step import State
from t2t_jax.model import Transformer, TransformerConfig, Weights, with_weights
from t2t_jax.model.by_position import by_position, of_token
from t2t_jax.model.transformer import AttentionWeights
from t2t_jax.model.weights import cast_linear
from t2t_jax.parallel.sharding import BATCH_AXES, gather, on_each_device, replicated


class Padded(NamedTuple):
    """One sentence to a row. A row that only fills up the batch has length 0."""

    tokens: Int[Array, "batch width"]
    lengths: Int[Array, " batch"]

    @property
    def segments(self) -> Int[Array, "batch width"]:
        return (jnp.arange(self.tokens.shape[1]) < self.lengths[:, None]).astype(jnp.int32)


class Inputs(NamedTuple):
    source: Padded
    prefix: Padded  # what the translation must begin with
    seed: Padded  # a row's first two numbers are its key for sampling


class TracedSettings(NamedTuple):
    """The settings that a compiled search takes as numbers, so that new values compile nothing."""

    length_penalty: Any
    temperature: Any
    top_p: Any


def split_settings(decode: DecodeConfig) -> tuple[DecodeConfig, TracedSettings]:
    """Returns the settings that shape the program, with all others at their defaults, and those."""
    others = (*TracedSettings._fields, "batch_size", "max_source_length", "seed", "split_sentences")
    shaping = dataclasses.replace(decode, **{name: getattr(DecodeConfig, name) for name in others})
    return shaping, TracedSettings(
        *(np.float32(getattr(decode, name)) for name in TracedSettings._fields)
    )


class TokenRules(NamedTuple):
    """What search has to know about the target vocabulary."""

    eos_id: int
    banned: Bool[Array, " vocab"]
    blank: Bool[Array, " vocab"]  # those that show nothing

    @property
    def is_end(self) -> Bool[Array, " vocab"]:
        return jnp.arange(len(self.banned)) == self.eos_id

    def visible_text(
        self, scores: Float[Array, "*batch vocab"], last: Int[Array, "*batch"], position: Array
    ) -> Float[Array, "*batch vocab"]:
        """Rules out the banned tokens, and any translation that would be an empty line."""
        # One blank may come first: SentencePiece begins many a sentence with a lone space.
        blank_so_far = ((position == 1) & self.blank[last])[..., None]
        too_soon = self.is_end & (position == 0)[..., None]
        banned = self.banned | too_soon | (self.blank & blank_so_far)
        return jnp.where(banned, -jnp.inf, scores)


def visible_text_only(step: Step[State], rules: TokenRules) -> Step[State]:
    def restricted(
        state: State, tokens: Array, parents: Array, position: Array
    ) -> tuple[Array, State]:
        log_probs, state = step(state, tokens, parents, position)
        return rules.visible_text(log_probs, tokens, position), state

    return restricted


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def search(
    configs: tuple[TransformerConfig, ...],
    decode: DecodeConfig,
    count: int,
    mesh: Mesh,
    weights: list[Weights],
    rules: TokenRules,
    traced: TracedSettings,
    inputs: Inputs,
) -> Hypotheses:
    """Returns `count` translations of each row, on every host."""
    untied, cast = zip(*map(_cast_ahead, configs, weights), strict=True)
    find: Callable[..., Hypotheses] = functools.partial(_search, untied, decode, count)
    if mesh.shape["tensor"] == 1:  # then no device needs another before its last token
        find = on_each_device(find, mesh, (P(), P(), P(), P(BATCH_AXES)), P(BATCH_AXES))
    found = find(gather(cast, mesh), rules, traced, inputs)
    return jax.lax.with_sharding_constraint(found, replicated(mesh))


def _cast_ahead(config: TransformerConfig, weights: Weights) -> tuple[TransformerConfig, Weights]:
    """Casts the weights of all matrix products, which the loop would do again for every token."""
    # Lookups stay in float32, so the output layer needs a table of its own.
    source, output = "source_embedding.table", "output_embedding.table"
    weights = dict.fromkeys((source, output), weights["embedding.table"]) | weights
    weights[output] = weights[output].astype(config.compute_dtype)
    weights = cast_linear(weights, config.compute_dtype)
    return dataclasses.replace(config, tie_embeddings=False), weights


def _search(
    configs: Sequence[TransformerConfig],
    decode: DecodeConfig,
    count: int,
    weights: Sequence[Weights],
    rules: TokenRules,
    traced: TracedSettings,
    inputs: Inputs,
) -> Hypotheses:
    source, prefix, seed = inputs
    limit = min(config.position_limit for config in configs)
    capacity = int(min(source.tokens.shape[1] + decode.extra_length, limit))
    caps = jnp.maximum(source.lengths, prefix.lengths) + decode.extra_length
    paths = decode.paths(count)

    members = (
        model.start_decoding(source.tokens, source.segments, capacity=capacity, beams=paths)
        for model in map(with_weights, configs, weights)
    )
    steps, states = zip(*members, strict=True)
    step = with_prefix(visible_text_only(ensemble(steps), rules), *prefix)
    find: Callable[..., Hypotheses] = greedy_search
    if decode.method != "beam":
        find = functools.partial(
            sample,
            keys=jax.random.wrap_key_data(seed.tokens[:, :2].astype("uint32"), impl="threefry2x32"),
            num_samples=paths,
            temperature=traced.temperature,
            top_k=decode.top_k,
            top_p=traced.top_p,
        )
    elif paths > 1:
        find = functools.partial(
            beam_search,
            beam_size=paths,
            alpha=traced.length_penalty,
            num_best=count,
            margin=decode.margin(count),
        )
    caps = jnp.where(source.lengths > 0, caps, 0)
    return find(
        step, states, caps, capacity=capacity, start_id=configs[0].start_id, eos_id=rules.eos_id
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def log_likelihoods(
    configs: tuple[TransformerConfig, ...],
    mesh: Mesh,
    weights: list[Weights],
    source: Padded,
    target: Padded,
) -> Float[Array, " batch"]:
    """log P(target | source) of each row, on every host."""
    by_model = [_token_log_probs(model, source, target) for model in models(configs, weights, mesh)]
    sums = mean_probability(by_model).sum(1, where=target.segments > 0)
    return jax.lax.with_sharding_constraint(sums, replicated(mesh))


@functools.partial(jax.jit, static_argnums=0)
def attention_weights(
    config: TransformerConfig, weights: Weights, source: Array, target: Array
) -> AttentionWeights:
    segments = jnp.ones_like(source), jnp.ones_like(target)
    return with_weights(config, weights).attention_weights(source, target, *segments)


def models(
    configs: tuple[TransformerConfig, ...], weights: list[Weights], mesh: Mesh
) -> list[Transformer]:
    return [with_weights(c, gather(w, mesh)) for c, w in zip(configs, weights, strict=True)]


def _token_log_probs(
    model: Transformer, source: Padded, target: Padded
) -> Float[Array, "batch width"]:
    encoded = model.run_encoder(source.tokens, source.segments)
    decoded = model.run_decoder(encoded, target.tokens, target.segments)
    return by_position(model, decoded, of_token, target.tokens)
