"""Dropout (section 5.4), with the key as an argument: no key, no dropout."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key, UInt32

from t2t_jax.errors import UserError

# One key for the whole array, or one per row. With one per row, a row's mask is the same
# wherever the row stands: on any device, in any micro-batch.
DropoutKey = Key[Array, ""] | Key[Array, " batch"] | None


def dropout(x: Float[Array, "*shape"], rate: float, key: DropoutKey) -> Float[Array, "*shape"]:
    """Zeroes each element with probability `rate`, and scales the rest to keep the mean.

    The mask is a keyed hash of each element's index. That is several times cheaper than
    `jax.random.bernoulli`, and fuses into the neighbouring operations.
    """
    if key is None or rate == 0:
        return x
    seeds = _key_data(key)
    shape = x.shape[seeds.ndim - 1 :]
    seeds = seeds.reshape(*seeds.shape[:-1], *(1,) * len(shape), -1)
    index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    noise = _scramble(_scramble(index + seeds[..., 0]) ^ seeds[..., -1])
    return jnp.where(noise >= jnp.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def split_key(key: DropoutKey, count: int) -> list[DropoutKey]:
    """Makes `count` independent keys of the same kind as `key`."""
    if key is None:
        return [None] * count
    if _key_data(key).ndim == 1:
        return list(jax.random.split(key, count))
    return list(jax.vmap(lambda row_key: jax.random.split(row_key, count), out_axes=1)(key))


def _key_data(key: Array) -> UInt32[Array, "*batch words"]:
    try:
        return jax.random.key_data(key)
    except TypeError as error:
        raise UserError(f"dropout_key is {key!r:.40}; it must be a jax.random.key.") from error


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """An xorshift-multiply bijection, with the constants of MurmurHash3's last step."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
