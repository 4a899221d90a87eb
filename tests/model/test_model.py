import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from t2t_jax import Transformer, TransformerConfig, UserError
from t2t_jax.decoding.padding import Padded
from t2t_jax.layers import Execution
from t2t_jax.model import get_weights, with_weights
from t2t_jax.model.weights import weight_shapes
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.objective import make_objective
from t2t_jax.training.step import StepContext
from tests.support.models import (
    ADDITIVE_WEIGHTED,
    ROTARY_ADAPTIVE_PARALLEL,
    T5_OPTIONS,
    packed,
    random_batch,
    random_pairs,
    random_weights,
    small_config,
)
from tests.support.paper import Paper, log_softmax

VARIANTS = {
    "paper": small_config(layers=2),
    "pre-norm, untied, gelu": small_config(pre_norm=True, tie_embeddings=False, activation="gelu"),
    "learned, d_k, d_v, two vocabularies": small_config(
        positions="learned",
        max_positions=16,
        d_k=3,
        d_v=5,
        source_vocab_size=29,
        activation="swish",
    ),
    "T5's options, and an output bias": small_config(
        **T5_OPTIONS | {"relative_buckets": 4, "relative_distance": 4, "output_bias": True}
    ),
    "copying, and a window": small_config(copy=True, attention_window=2),
    "rotary, adaptive depth, parallel": small_config(**ROTARY_ADAPTIVE_PARALLEL),
    "additive, weighted": small_config(**ADDITIVE_WEIGHTED),
}


def loss_and_logits(config, weights, batch):
    model = with_weights(config, weights)
    return make_objective(TrainConfig(), None, None)(model, batch, StepContext(0, None, None))[
        0
    ].loss, model(*batch)


differentiate = jax.jit(jax.value_and_grad(loss_and_logits, 1, has_aux=True), static_argnums=0)


@pytest.mark.parametrize("config", VARIANTS.values(), ids=VARIANTS)
def test_packed_logits_and_gradients_equal_the_papers_for_each_sentence_alone(config):
    weights, pairs = random_weights(config), random_pairs(3)
    batch = packed([pairs[:2], pairs[2:], []])
    (loss, logits), gradients = jax.device_get(differentiate(config, weights, batch))

    paper = Paper(config, weights)
    expected = np.concatenate([paper.logits(*pair) for pair in pairs])
    np.testing.assert_allclose(logits[batch.target_segments > 0], expected, atol=1e-4, rtol=0)
    paper.check(loss, gradients, lambda: paper.loss(pairs, 0.1), random_indices=3)


@pytest.mark.parametrize(
    ("changes", "count"),
    [({}, 63_082_496), ({"d_model": 1024, "d_ff": 4096, "num_heads": 16}, 214_245_376)],
)
def test_parameters_of_base_and_big(changes, count):
    assert sum(map(math.prod, weight_shapes(TransformerConfig(**changes)).values())) == count


def test_without_segments_padding_is_ignored_whatever_its_id():
    config = small_config(pad_id=22)
    weights = random_weights(config)
    logits = jax.jit(lambda *x: with_weights(config, weights)(*x))(
        np.array([[0, 5, 2, 22, 22]]), np.array([[7, 0, 2, 22]])
    )
    expected = Paper(config, weights).logits([0, 5, 2], [7, 0, 2])
    np.testing.assert_allclose(logits[0, :3], expected, atol=1e-4)


def test_bfloat16_is_close_and_finite_with_a_row_of_padding():
    exact, rough = small_config(), small_config(dtype="bfloat16")
    weights, batch = random_weights(exact), random_batch(0, empty_rows=1)
    (loss, logits), gradients = differentiate(rough, weights, batch)
    expected = differentiate(exact, weights, batch)[0][0]
    assert loss != expected
    assert float(loss) == pytest.approx(float(expected), rel=0.02)
    for array in (logits, *gradients.values()):
        assert array.dtype == jnp.float32
        assert np.isfinite(array).all()


@pytest.mark.parametrize("config", VARIANTS.values(), ids=VARIANTS)
def test_cached_steps_give_teacher_forced_logits_as_beams_change_parents(config):
    weights, generator = random_weights(config), np.random.default_rng(0)
    sources = [[4, 5, 6, 2], [7, 2]]
    source = Padded(np.array([[4, 5, 6, 2], [7, 2, 9, 9]]), np.array([4, 2]))
    tokens, parents = generator.integers(3, 23, (5, 2, 3)), generator.integers(0, 3, (5, 2, 3))
    tokens[0] = config.start_id

    @jax.jit
    def decode(weights, source):
        model = with_weights(config, weights)
        step, state = model.start_decoding(source.tokens, source.segments, beams=3, capacity=5)
        inputs = (tokens, parents, np.arange(5))
        return jax.lax.scan(lambda state, x: step(state, *x)[::-1], state, inputs)[1]

    log_probs, paper = np.asarray(decode(weights, source)), Paper(config, weights)
    for row in range(2):
        beams = [[]] * 3
        for position in range(5):
            beams = [
                [*beams[parent], token]
                for parent, token in zip(parents[position, row], tokens[position, row], strict=True)
            ]
            expected = [log_softmax(paper.logits(sources[row], [*b[1:], 0]))[-1] for b in beams]
            np.testing.assert_allclose(log_probs[position, row], expected, atol=1e-4)


@pytest.mark.parametrize("switch", ["dropout", "attention_dropout", "activation_dropout"])
def test_each_kind_of_dropout_acts_with_a_key_and_only_then(switch):
    config = small_config(**{"dropout": 0.0, switch: 0.5})
    weights, pair = random_weights(config), random_pairs(1)[0]
    model = with_weights(config, weights)
    source, target = (np.array([side]) for side in pair)
    plain, dropped = jax.jit(
        lambda: (model(source, target), model(source, target, dropout_key=jax.random.key(0)))
    )()
    np.testing.assert_allclose(plain[0], Paper(config, weights).logits(*pair), atol=1e-4)
    assert np.abs(plain - dropped).max() > 0.1


def test_fresh_embeddings_have_unit_variance_once_scaled():
    config = small_config(vocab_size=2000)
    weights = jax.jit(lambda: get_weights(Transformer(config, rngs=nnx.Rngs(0))))()
    assert np.std(weights["embedding.table"]) * config.d_model**0.5 == pytest.approx(1, abs=0.02)


def test_heads_that_do_not_divide_the_width_are_refused():
    with pytest.raises(UserError, match=r"num_heads \(3\) does not divide d_model \(512\)"):
        TransformerConfig(num_heads=3)


@pytest.mark.parametrize("config", VARIANTS.values(), ids=VARIANTS)
def test_attention_weights_are_the_papers(config):
    weights, (source, target) = random_weights(config), ([4, 5, 6, 7, 2], [8, 9, 2])
    scanned = with_weights(config, weights, Execution(scan=True))
    found = jax.jit(scanned.attention_weights)(np.array([source]), np.array([target]))
    paper = Paper(config, weights)
    paper.logits(source, target)
    for (name, head), expected in paper.attended.items():
        side, _, layer, kind = name.split(".")
        kept = getattr(found, "cross" if kind == "cross_attention" else side)
        np.testing.assert_allclose(kept[int(layer), 0, head], expected, atol=1e-5)


def test_the_three_stages_make_up_a_call_and_give_its_attention_on_request():
    config, (source, target) = small_config(), random_batch(0)[:2]

    @jax.jit
    def both(model, key):
        decoded = model.run_decoder(model.run_encoder(source, None, key), target, None, key)
        shown = model.run_decoder(model.run_encoder(source), target, with_attention=True)
        staged = model.output_layer(decoded), shown.self_attention, shown.cross_attention
        whole = model(source, target, dropout_key=key), *model.attention_weights(source, target)[1:]
        return staged, whole

    model = with_weights(config, random_weights(config))
    np.testing.assert_equal(*jax.device_get(both(model, jax.random.key(0))))


def test_calls_that_would_leave_part_of_a_model_out_are_refused():
    copying, at_once = small_config(copy=True), small_config(autoregressive=False)
    source, target = random_batch(0)[:2]
    with pytest.raises(UserError, match="output layer needs the source"):
        with_weights(copying, random_weights(copying)).features(source, target)
    with pytest.raises(UserError, match="pass target_segments"):
        jax.eval_shape(with_weights(at_once, random_weights(at_once)), source, target)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"layers": 2}, r"layers\.1\..* should be absent"),
        ({"vocab_size": 30}, r"table is \(30, 16\)"),
    ],
)
def test_the_weights_of_another_model_are_refused(other, message):
    with pytest.raises(UserError, match=message):
        with_weights(small_config(), random_weights(small_config(**other)))


def test_a_source_with_its_own_vocabulary_has_its_own_padding():
    config = small_config(source_vocab_size=9, source_pad_id=8)
    model, target = with_weights(config, random_weights(config)), np.array([[4, 2]])
    expected = model(np.array([[5, 0, 2]]), target, np.ones((1, 3), int))
    np.testing.assert_allclose(model(np.array([[5, 0, 2, 8]]), target), expected, atol=1e-5)
