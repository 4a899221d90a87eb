import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

from t2t_jax.layers import Decoder, Encoder, Execution, SegmentMask
from t2t_jax.layers.extensions.local_attention import BlockAttention, WindowMask
from tests.support.paper import log_softmax

SIZES = {"d_model": 8, "d_ff": 8, "num_heads": 2}


@settings(max_examples=25)
@given(
    st.integers(1, 14),
    st.integers(1, 6),
    st.booleans(),
    st.sampled_from(["none", "segments", "keys", "pairs"]),
)
def test_blocks_give_equation_1_over_the_keys_within_the_window(length, window, causal, kind):
    generator = np.random.default_rng(length)
    query, key, value = generator.normal(size=(3, 2, 2, length, 4)).astype(np.float32)
    segments = np.sort(generator.integers(3, size=(2, length)))
    pairs = generator.random((2, length, length)) < 0.7
    mask, allowed = {
        "none": (None, np.ones_like(pairs)),
        "segments": (
            SegmentMask(segments, segments),
            (segments[:, :, None] == segments[:, None]) & (segments[:, None] > 0),
        ),
        "keys": (pairs[:, :1], pairs[:, :1]),
        "pairs": (pairs, pairs),
    }[kind]
    behind = np.subtract(*np.indices((length, length)))
    allowed = allowed & (behind <= window) & (behind >= (0 if causal else -window))

    @jax.jit
    def attend(mask):
        output = BlockAttention(None)(query, key, value, mask, dropout_rate=0, dropout_key=None)
        return output, mask.dense()

    output, dense = attend(WindowMask(mask, length, window, causal))
    scores = np.where(allowed[:, None], query @ key.mT / 2, -1e9)
    expected = np.exp(log_softmax(scores)) @ value
    sees_any = allowed.any(-1)[:, None, :, None]
    np.testing.assert_allclose(output * sees_any, expected * sees_any, atol=1e-5)
    assert (dense == allowed).all()


@pytest.mark.parametrize("stack", [Encoder, Decoder])
def test_no_array_of_a_gradient_grows_faster_than_the_length(stack):
    extra = {"cross_attention": False} if stack is Decoder else {}
    module = nnx.eval_shape(
        lambda: stack(1, attention_window=8, rngs=nnx.Rngs(0), **SIZES, **extra)
    )

    def largest(length):
        x = jax.ShapeDtypeStruct((1, length, 8), "float32")
        program = jax.make_jaxpr(jax.grad(lambda module, x: module(x).sum()))(module, x)
        return max(v.aval.size for equation in program.eqns for v in equation.outvars)

    assert largest(8192) == 8 * largest(1024)


def test_a_prompt_through_the_cache_and_scanned_layers_keep_the_window():
    def decoder(**options):
        sizes = SIZES | {"attention_window": 2, "vocab_size": 9, "cross_attention": False}
        return Decoder(2, rngs=nnx.Rngs(0), **sizes, **options)

    @jax.jit
    def outputs(tokens):
        plain, scanned = decoder(), decoder(execution=Execution(scan=True, remat=True))
        cached = plain.extend(tokens, plain.init_cache(capacity=8, beams=2, batch_size=1))[0]
        return plain.with_attention(tokens)[:2], cached, scanned(tokens)

    (plain, weights), cached, scanned = outputs(jnp.arange(8)[None])
    np.testing.assert_allclose(cached, plain, atol=1e-5)
    np.testing.assert_allclose(scanned, plain, atol=1e-5)
    assert ((weights > 0) == np.tri(8) - np.tri(8, k=-3)).all()
