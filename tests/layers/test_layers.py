import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from t2t_jax.layers import (
    CacheView,
    Decoder,
    KeyValues,
    RelativePositionBias,
    SegmentMask,
    segment_positions,
    sinusoids,
)
from t2t_jax.layers.dropout import dropout
from tests.support.paper import positional_encoding


def test_sinusoids():
    np.testing.assert_allclose(
        sinusoids(jnp.arange(200), 64), positional_encoding(200, 64), atol=1e-4
    )


@given(st.lists(st.integers(0, 3), min_size=10, max_size=10))
def test_positions_start_again_in_each_segment(segments):
    expected = [i for _, run in itertools.groupby(segments) for i, _ in enumerate(run)]
    assert segment_positions(jnp.array([segments]))[0].tolist() == expected


def test_the_decoder_is_causal_and_its_cache_takes_inputs_in_any_portions():
    x, memory = np.random.default_rng(0).normal(size=(2, 1, 6, 8)).astype(np.float32)

    @jax.jit
    def run(x):
        decoder = Decoder(1, d_model=8, d_ff=8, num_heads=2, rngs=nnx.Rngs(0))
        first, cache = decoder.extend(x[:, :4], decoder.init_cache(memory, capacity=9))
        return decoder(x, memory), jnp.concatenate([first, decoder.extend(x[:, 4:], cache)[0]], 1)

    whole, portions = run(x)
    np.testing.assert_allclose(whole, portions, atol=1e-5)
    changed = run(x * (np.arange(6) != 3)[:, None].astype(np.float32))[0]
    assert (whole != changed).any(-1)[0].tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_have_the_rate_and_are_uncorrelated(rate):
    keys = jax.random.split(jax.random.key(0), 8)
    output = np.asarray(dropout(jnp.ones((8, 256, 512)), rate, keys))
    np.testing.assert_allclose(np.unique(output), [0, 1 / (1 - rate)], rtol=1e-6)
    z = ((output == 0) - rate) / np.sqrt(rate * (1 - rate))
    assert abs(z.mean()) * z.size**0.5 < 4.5
    for axis, lag in itertools.product(range(3), (1, 2, 3, 7, 63)):
        assert abs((z * np.roll(z, lag, axis)).mean()) * z.size**0.5 < 4.5
    for axis in (1, 2):  # no token and no feature is dropped more than the others
        assert (z.sum(axis) ** 2).mean() / z.shape[axis] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("causal", [False, True])
def test_a_segment_mask_at_some_pairs_is_what_it_spells_out(causal):
    segments = jnp.array([[1, 1, 2, 2, 0], [1, 2, 2, 3, 3]])
    mask = SegmentMask(segments, segments, causal)
    queries, keys = np.random.default_rng(0).integers(5, size=(2, 40))
    np.testing.assert_array_equal(mask.at(queries, keys), mask.dense()[:, queries, keys])


def test_a_cache_of_ones_own_decodes_as_whole_rows_do():
    @jax.jit
    def run(x):
        sizes = {"d_model": 8, "d_ff": 8, "num_heads": 2, "cross_attention": False}
        bias = RelativePositionBias(2, causal=True, rngs=nnx.Rngs(1))
        decoder = Decoder(1, position_bias=bias, rngs=nnx.Rngs(0), **sizes)
        past, outputs = [KeyValues(*jnp.zeros((2, 1, 2, 0, 4)))], []
        for position in range(x.shape[1]):
            offsets = jnp.arange(-position, 1)[None, None]
            view = CacheView(past, [None], appended, None, None, jnp.array([[position]]), offsets)
            output, past = decoder.step(x[:, position, None], view)
            outputs.append(output)
        return jnp.concatenate(outputs, 1), decoder(x)

    def appended(old, new):
        return jax.tree.map(lambda *both: jnp.concatenate(both, 2), old, new)

    x = np.random.default_rng(0).normal(size=(1, 3, 8)).astype(np.float32)
    np.testing.assert_allclose(*run(x), atol=1e-5)
