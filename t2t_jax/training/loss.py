"""Label-smoothed cross-entropy (section 5.4), fused with the output layer."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from t2t_jax.shapes import check_array

Features = Float[Array, "batch length d_model"]
Table = Float[Array, "vocab d_model"]
Targets = Int[Array, "batch length"]
Counted = Bool[Array, "batch length"]

# The logits are the largest array of a training step, so they are computed in up to 8 chunks.
_CHUNKS = 8

# A chunk's summed loss and nll, and the loss's gradients with respect to features and table^T.
ChunkResults = tuple[
    Float[Array, "2"], Float[Array, "tokens d_model"], Float[Array, "d_model vocab"]
]
# A function of a chunk's features, the table, the chunk's targets and its mask of counted tokens.
Chunk = Callable[..., ChunkResults]

product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


class LossSums(NamedTuple):
    """The loss summed over tokens. Unlike means, sums can be added exactly across batches.

    Attributes:
        loss: The label-smoothed cross-entropy, in nats.
        nll: The negative log-likelihood without smoothing, for perplexity.
        tokens: The number of tokens in the sums.

    >>> batches = LossSums(*jnp.array([6.0, 5.0, 3.0])), LossSums(*jnp.array([4.0, 3.0, 1.0]))
    >>> total = jax.tree.map(jnp.add, *batches)
    >>> print(total.loss / total.tokens)
    2.5
    """

    loss: Float[Array, ""]
    nll: Float[Array, ""]
    tokens: Float[Array, ""]


def output_loss(
    features: Features,
    table: Table,
    targets: Targets,
    counted: Counted,
    smoothing: float = 0.1,
    *,
    bias: Float[Array, " vocab"] | None = None,
) -> LossSums:
    """Computes the label-smoothed cross-entropy of softmax(features table^T + bias).

    The target distribution is q = (1 - smoothing) one_hot(target) + smoothing / vocab. The logits
    are computed in gcd(length, 8) chunks, to save memory.

    Args:
        features: The decoder's output.
        table: The output embedding, with one row per token id.
        targets: The token to predict at each position.
        counted: True at the positions that count, and False at padding.
        smoothing: The probability that is spread evenly over the vocabulary.
        bias: An optional bias of the logits.

    Returns:
        The sums over the counted positions. Only `loss` has a gradient.

    >>> targets = jnp.array([[3, 1, 0]])
    >>> sums = output_loss(jnp.zeros((1, 3, 8)), jnp.ones((10, 8)), targets, targets != 0)
    >>> print(f"{jnp.exp(sums.nll / sums.tokens):.1f}")  # the perplexity of guessing
    10.0
    """
    check_array("features", features, jnp.floating, batch=None, length=None, d_model=None)
    batch, length, d_model = features.shape
    check_array("table", table, jnp.floating, vocab=None, d_model=d_model)
    check_array("targets", targets, jnp.integer, batch=batch, length=length)
    check_array("counted", counted, jnp.bool, batch=batch, length=length)
    if bias is not None:
        check_array("bias", bias, jnp.floating, vocab=len(table))
    chunk = functools.partial(_chunk, smoothing)
    return chunked_loss(chunk, math.gcd(length, _CHUNKS), features, table, targets, counted, bias)


def _chunk(smoothing: float, x: Array, table: Array, target: Array, counted: Array) -> ChunkResults:
    """Returns a chunk's sums and gradients in one pass, since the logits' gradient is p - q."""
    vocab = len(table)
    logits = product("td,vd->tv", x, table)
    max_logit = logits.max(-1, keepdims=True)
    exp_logits = jnp.exp(logits - max_logit)
    total = exp_logits.sum(-1, keepdims=True)
    log_z = (max_logit + jnp.log(total))[:, 0]
    nll = log_z - product("td,td->t", x, table[target])
    mean_logit = product("td,d->t", x, table.mean(0, dtype=jnp.float32))
    loss = (1 - smoothing) * nll + smoothing * (log_z - mean_logit)

    q = jnp.where(jnp.arange(vocab) == target[:, None], 1 - smoothing, 0) + smoothing / vocab
    d_logits = jnp.where(counted[:, None], exp_logits * (1 / total) - q, 0).astype(x.dtype)
    sums = jnp.stack([loss, nll]).sum(1, where=counted)
    return sums, d_logits @ table, product("dt,tv->dv", x.T, d_logits)


def chunked_loss(
    chunk: Chunk,
    chunks: int,
    features: Features,
    table: Table,
    targets: Targets,
    counted: Counted,
    bias: Float[Array, " vocab"] | None,
) -> LossSums:
    """Splits the length into `chunks` equal parts, and sums the results of `chunk` over them."""
    if bias is not None:  # the bias is the weight of an extra feature that is always 1
        features = jnp.pad(features, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        table = jnp.column_stack([table, bias])
    # Under shard_map, this makes the table vary over devices as its gradient will.
    table = table + jnp.zeros_like(features, table.dtype, shape=())
    sums = functools.partial(_sums, chunk, chunks)
    if explicit := jax.typeof(features).sharding.mesh.explicit_axes:
        sums = jax.sharding.auto_axes(sums, axes=explicit, out_sharding=jax.P())
    loss, nll = sums(features, table, targets, counted)
    return LossSums(loss, jax.lax.stop_gradient(nll), counted.sum(dtype=jnp.float32))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(
    chunk: Chunk, chunks: int, features: Features, table: Table, targets: Targets, counted: Counted
) -> Float[Array, "2"]:
    return _sums_and_gradients(chunk, chunks, features, table, targets, counted)[0]


def _sums_and_gradients(
    chunk: Chunk, chunks: int, features: Features, table: Table, targets: Targets, counted: Counted
) -> tuple[Float[Array, "2"], tuple[Features, Table]]:
    batch, _, d_model = features.shape
    weights = table.astype(features.dtype)

    def split(x: Array) -> Array:
        # Split the length and not the batch, which is sharded over devices.
        x = x.reshape(batch, chunks, -1, *x.shape[2:]).swapaxes(0, 1)
        return x.reshape(chunks, -1, *x.shape[3:])

    def add(d_table: Array, inputs: tuple[Array, ...]) -> tuple[Array, Any]:
        sums, d_x, d_table_chunk = chunk(inputs[0], weights, *inputs[1:])
        return d_table + d_table_chunk, (sums, d_x)

    inputs = (split(features), split(targets), split(counted))
    d_table, (sums, d_features) = jax.lax.scan(add, jnp.zeros_like(table.T, jnp.float32), inputs)
    d_features = d_features.reshape(chunks, batch, -1, d_model).swapaxes(0, 1)
    return sums.sum(0), (d_features.reshape(features.shape), d_table.T)


def _backward(
    chunk: Chunk, chunks: int, gradients: tuple[Features, Table], d_sums: Float[Array, "2"]
) -> tuple[Features, Table, None, None]:
    d_features, d_table = gradients
    return (d_features * d_sums[0]).astype(d_features.dtype), d_table * d_sums[0], None, None


_sums.defvjp(_sums_and_gradients, _backward)
