"""The paper's model from Flax's own layers, with optax's loss, as a peer to race."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn

from t2t_jax import TransformerConfig
from t2t_jax.data.rows import Batch
from t2t_jax.layers import segment_positions, sinusoids


class StockTransformer(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(self, batch: Batch) -> jax.Array:
        config, dtype = self.config, self.config.compute_dtype
        table = nn.Embed(config.vocab_size, config.d_model, dtype=dtype)

        def drop(x: jax.Array) -> jax.Array:
            return nn.Dropout(config.dropout, deterministic=False)(x)

        def embed(tokens: jax.Array, segments: jax.Array) -> jax.Array:
            encoding = sinusoids(segment_positions(segments), config.d_model).astype(dtype)
            return drop(table(tokens) * config.d_model**0.5 + encoding)

        def add(x: jax.Array, y: jax.Array) -> jax.Array:
            return nn.LayerNorm(dtype=dtype)(x + drop(y))

        def attend(x: jax.Array, memory: jax.Array, mask: jax.Array) -> jax.Array:
            attention = nn.MultiHeadDotProductAttention(config.num_heads, dtype=dtype)
            return add(x, attention(x, memory, mask=mask))

        def feed_forward(x: jax.Array) -> jax.Array:
            inner = nn.relu(nn.Dense(config.d_ff, dtype=dtype)(x))
            return add(x, nn.Dense(config.d_model, dtype=dtype)(inner))

        source, target = batch.source_segments, batch.target_segments
        memory, mask = (
            embed(batch.source, source),
            nn.make_attention_mask(source, source, jnp.equal),
        )
        for _ in range(config.num_encoder_layers):
            memory = feed_forward(attend(memory, memory, mask))

        first = segment_positions(target) == 0
        x = embed(jnp.where(first, config.start_id, jnp.roll(batch.target, 1, 1)), target)
        own = nn.make_attention_mask(target, target, jnp.equal) * nn.make_causal_mask(target)
        cross = nn.make_attention_mask(target, source, jnp.equal)
        for _ in range(config.num_decoder_layers):
            x = feed_forward(attend(attend(x, x, own), memory, cross))
        return table.attend(x).astype(jnp.float32)


def make_step(config: TransformerConfig) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`initial_state(batch)` and `step(state, batch)`, neither of them jitted."""
    model, optimizer = StockTransformer(config), optax.adam(1e-4, 0.9, 0.98, 1e-9)

    def initial_state(batch: Batch) -> Any:
        weights = model.init(jax.random.key(0), batch)
        return weights, optimizer.init(weights), jax.random.key(1), jnp.zeros(())

    def loss(weights: Any, batch: Batch, key: jax.Array) -> jax.Array:
        logits = model.apply(weights, batch, rngs={"dropout": key})
        wanted = optax.smooth_labels(jax.nn.one_hot(batch.target, config.vocab_size), 0.1)
        return optax.softmax_cross_entropy(logits, wanted).mean(where=batch.target_segments > 0)

    def step(state: Any, batch: Batch) -> Any:
        weights, moments, key, _ = state
        key, dropout_key = jax.random.split(key)
        value, gradients = jax.value_and_grad(loss)(weights, batch, dropout_key)
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(weights, updates), moments, key, value

    return initial_state, step
