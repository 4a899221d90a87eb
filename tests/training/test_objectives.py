"""Each objective against its formula in NumPy, in value and in gradient, on packed rows."""

import dataclasses
import math
import re
from collections import Counter

import jax
import numpy as np
import pytest
import sacrebleu

from t2t_jax.layers import Execution
from t2t_jax.model import with_weights
from t2t_jax.parallel.sharding import put_rows
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.kernels import attention_function
from t2t_jax.training.likelihood import reference_inputs
from t2t_jax.training.objective import make_objective
from t2t_jax.training.translation import TranslationTrainer
from tests.support.models import (
    ROTARY_ADAPTIVE_PARALLEL,
    T5_OPTIONS,
    cpu_mesh,
    loss_and_gradients,
    packed,
    random_batch,
    random_pairs,
    random_weights,
    sentences,
    small_config,
    step_context,
    whole_model,
)
from tests.support.paper import Paper, log_softmax

PAIRS = random_pairs(3)
BATCH = packed([PAIRS[:2], PAIRS[2:], []])


@pytest.fixture(scope="module")
def spec(random_model):
    return whole_model(random_model)[0]


def objective_of(spec=None, **switches):
    train = TrainConfig(label_smoothing=0.0, **switches)
    return make_objective(train, cpu_mesh(), spec)


def inputs_of(policy, config, batch, context):
    @jax.jit
    def choose(weights, context):
        model = with_weights(config, weights)
        return policy(model, model.run_encoder(batch.source, batch.source_segments), batch, context)

    return jax.device_get(choose(random_weights(config), context))


def test_scheduled_sampling_trains_on_a_mix_of_gold_and_predicted_tokens():
    config, context = small_config(), step_context(3, step=10)
    objective = objective_of(scheduled_sampling=0.5, scheduled_sampling_steps=10)
    paper = Paper(config, weights := random_weights(config))
    shown = sentences(
        inputs_of(objective.inputs, config, BATCH, context).tokens, BATCH.target_segments
    )
    for (source, gold), mixed in zip(PAIRS, shown, strict=True):
        predicted = paper.logits(source, gold).argmax(1)
        assert ((np.array(mixed) == gold) | (mixed == predicted)).all()
    assert shown != [gold for _, gold in PAIRS]

    def loss():
        return -sum(paper.token_log_probs(*p, s).sum() for p, s in zip(PAIRS, shown, strict=True))

    paper.check(*loss_and_gradients(objective, config, weights, BATCH, context), loss)


@pytest.mark.parametrize(("step", "rate"), [(0, 0), (25, 0.15), (900, 0.6)])
def test_the_mixing_rate_rises_to_its_highest(step, rate):
    config, batch = small_config(), random_batch(0, rows=300)
    policy = objective_of(scheduled_sampling=0.6, warmup_steps=100).inputs
    mixed = inputs_of(policy, config, batch, step_context(300, step)).tokens
    predicted = jax.jit(lambda w: with_weights(config, w)(*batch))(random_weights(config)).argmax(2)
    telling = (batch.target_segments > 0) & (predicted != batch.target)
    assert (mixed != batch.target)[telling].mean() == pytest.approx(rate, abs=0.03)


def test_input_noise_changes_what_the_decoder_reads_and_not_what_it_predicts():
    config, context, objective = small_config(), step_context(3), objective_of(input_noise=0.5)
    paper = Paper(config, weights := random_weights(config))
    noisy = inputs_of(objective.inputs, config, BATCH, context).tokens
    shown = sentences(noisy, BATCH.target_segments)
    assert shown != [gold for _, gold in PAIRS]

    def loss():
        return -sum(paper.token_log_probs(*p, s).sum() for p, s in zip(PAIRS, shown, strict=True))

    paper.check(*loss_and_gradients(objective, config, weights, BATCH, context), loss)


def test_input_noise_drops_half_of_its_share_and_replaces_the_rest_by_the_rows_key():
    config, batch, context = small_config(), random_batch(0, rows=900), step_context(900)
    policy = objective_of(input_noise=0.4).inputs
    noisy = inputs_of(policy, config, batch, context).tokens
    real, changed = batch.target_segments > 0, noisy != batch.target
    assert (noisy == 0)[real].mean() == pytest.approx(0.2 + 0.2 / 23, abs=0.015)
    assert changed[real].mean() == pytest.approx(0.4 - 0.2 / 23, abs=0.02)
    assert set(noisy[real & changed]) == set(range(23))
    backwards = jax.tree.map(lambda x: x[::-1], (batch, context.sampling_keys))
    moved = inputs_of(policy, config, backwards[0], context._replace(sampling_keys=backwards[1]))
    np.testing.assert_array_equal(moved.tokens[::-1], noisy)


def test_guided_attention_adds_the_mean_heads_distance_from_each_sentences_diagonal():
    config = small_config(layers=2)
    paper = Paper(config, weights := random_weights(config))

    def loss():
        total = 0
        for source, target in PAIRS:
            total -= paper.token_log_probs(source, target).sum()
            heads = [a for (name, _), a in paper.attended.items() if "cross" in name]
            for (t, s), attention in np.ndenumerate(np.mean(heads, 0)):
                apart = s / len(source) - t / len(target)
                total += 3 * attention * (1 - math.exp(-(apart**2) / (2 * 0.2**2)))
        return total

    objective = objective_of(guided_attention=3.0)
    paper.check(*loss_and_gradients(objective, config, weights, BATCH, step_context(3)), loss)


def test_the_masked_loss_is_of_the_blanks_and_the_length():
    config, context = small_config(autoregressive=False), step_context(3)
    paper = Paper(config, weights := random_weights(config))
    shown = sentences(
        inputs_of(reference_inputs, config, BATCH, context).tokens, BATCH.target_segments
    )

    def loss():
        return -sum(
            2 * paper.token_log_probs(source, target, blanked)[np.array(blanked) == 0].sum()
            + paper.length_log_probs(source)[len(target)]
            for (source, target), blanked in zip(PAIRS, shown, strict=True)
        )

    paper.check(*loss_and_gradients(objective_of(), config, weights, BATCH, context), loss)


def test_each_number_of_blanks_is_as_likely_and_so_is_each_choice_of_that_many():
    pairs = [([3, 2], [4, 2]), ([3, 2], [5, 6, 7, 2])]
    batch = packed([pairs] * 4000, length=8)
    asked = inputs_of(
        reference_inputs, small_config(autoregressive=False), batch, step_context(4000)
    ).counted
    assert asked[:, 0].all()
    assert not asked[:, [1, 5, 6, 7]].any()
    patterns = Counter(map(tuple, asked[:, 2:5].tolist()))
    assert len(patterns) == 7
    for pattern, count in patterns.items():
        assert count / 4000 == pytest.approx(1 / 3 / math.comb(3, sum(pattern)), abs=0.02)


def draw(objective, config, weights, batch, context):
    """For each pair, its samples."""

    @jax.jit
    def samples(weights):
        model = with_weights(config, weights)
        source = model.run_encoder(batch.source, batch.source_segments)
        return objective.draw(model, source, batch, context)

    tokens, segments = (x.swapaxes(0, 1) for x in samples(weights))
    return list(zip(*map(sentences, tokens, segments), strict=True))


@pytest.mark.parametrize(
    "changes",
    [
        {"copy": True, "attention_window": 2},
        T5_OPTIONS | {"start_id": 0},
        {"positions": "rotary", "cross_attention": "weighted", "num_encoder_layers": 2},
    ],
)
def test_a_packed_rows_cold_samples_are_each_sentences_greedy_translation(spec, changes):
    config = small_config(vocab_size=spec.vocabulary.target.size, **changes)
    weights = random_weights(config)
    objective = objective_of(spec, objective="risk", risk_samples=2, risk_temperature=1e-5)
    drawn = draw(objective, config, weights, BATCH, step_context(3))
    for (source, reference), samples in zip(PAIRS, drawn, strict=True):
        greedy = []
        while 2 not in greedy and len(greedy) < int(1.5 * len(reference)) - 1:
            greedy.append(2 + Paper(config, weights).logits(source, [*greedy, 0])[-1, 2:].argmax())
        assert list(samples) == [greedy + [2] * (2 not in greedy)] * 2


@pytest.mark.parametrize("metric", ["bleu", "chrf"])
def test_risk_is_the_expected_error_of_the_distinct_samples(spec, metric):
    tokenizer = spec.vocabulary.target
    config = small_config(vocab_size=tokenizer.size, output_bias=True)
    words = [token for piece, token in tokenizer.ids.items() if re.fullmatch(r"▁\w+", piece)][:3]
    weights = random_weights(config)
    weights["embedding.table"] *= 0.3
    weights["output_bias"][[*words, 2]] += 8  # so that samples overlap with references, and repeat
    pairs = [([5, 6, 2], [*words, 2]), ([7, 2], [words[1], 2]), ([8, 9, 9, 2], [*words * 2, 2])]
    batch, context = packed([pairs[:2], pairs[2:], []]), step_context(3)
    switches = {"risk_metric": metric, "risk_sharpness": 0.3}
    objective = objective_of(spec, objective="risk", **switches)
    drawn = [set(map(tuple, x)) for x in draw(objective, config, weights, batch, context)]
    assert 1 < min(map(len, drawn)) < 8
    paper, score = Paper(config, weights), getattr(sacrebleu, f"sentence_{metric}")
    errors = [
        [1 - score(tokenizer.decode(y), [tokenizer.decode(reference)]).score / 100 for y in samples]
        for (_, reference), samples in zip(pairs, drawn, strict=True)
    ]
    assert all(len(set(each)) > 1 for each in errors)

    def loss():
        total = 0
        for (source, reference), samples, error in zip(pairs, drawn, errors, strict=True):
            log_probs = np.array([paper.token_log_probs(source, list(y)).sum() for y in samples])
            total += len(reference) * np.exp(log_softmax(0.3 * log_probs)) @ error
        return total

    paper.check(*loss_and_gradients(objective, config, weights, batch, context), loss)


@pytest.mark.pods
@pytest.mark.parametrize(
    ("model", "switches"),
    [
        ({"copy": True, "attention_window": 3}, {"scheduled_sampling": 0.5, "guided_attention": 1}),
        ({"autoregressive": False}, {}),
        ({}, {"objective": "risk", "risk_samples": 3, "risk_metric": "chrf"}),
        (ROTARY_ADAPTIVE_PARALLEL, {"input_noise": 0.3, "scan_layers": True}),
    ],
    ids=["copy, window, sampling, guided", "non-autoregressive", "risk", "rotary"],
)
def test_a_mesh_micro_batches_and_empty_rows_leave_the_losses_alone(spec, model, switches):
    model = small_config(vocab_size=spec.vocabulary.target.size, **model)
    plain = TrainConfig(warmup_steps=2, learning_rate=0.01, **switches)

    def losses(mesh, config, empty_rows):
        trainer = TranslationTrainer(model, config, mesh, 0, 16, spec)
        state = trainer.initial_state(random_weights(model))
        for step in range(4):
            batch = put_rows(random_batch(step, empty_rows=empty_rows), mesh, 6 + empty_rows)
            state = trainer.step(state._replace(tally=trainer.empty_tally()), batch)
            assert state.tally.skipped == 0
            yield float(state.tally.sums.loss / state.tally.sums.tokens)

    split = dataclasses.replace(plain, micro_batches=2, remat=True)
    expected = list(losses(cpu_mesh(), plain, 0))
    assert list(losses(cpu_mesh(2, 2, 2), split, 2)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "switches"),
    [
        ({"copy": True, "attention_window": 3}, {"objective": "risk"}),
        ({"copy": True}, {"scheduled_sampling": 0.5, "guided_attention": 1}),
        ({"autoregressive": False, "copy": True, "attention_window": 3}, {"guided_attention": 1}),
        (ROTARY_ADAPTIVE_PARALLEL | {"copy": True, "attention_window": 3}, {"input_noise": 0.1}),
        ({"autoregressive": False, "adaptive_depth": True, "cross_attention": "weighted"}, {}),
    ],
)
def test_each_objective_traces_in_bfloat16_with_a_fused_kernel(spec, model, switches):
    config = small_config(vocab_size=spec.vocabulary.target.size, dtype="bfloat16", **model)
    trainer = TranslationTrainer(config, TrainConfig(**switches), cpu_mesh(), 0, 16, spec)
    trainer.execution = Execution(attend=attention_function("splash", trainer.mesh))
    after = jax.eval_shape(trainer.step, trainer.abstract_state, BATCH)
    assert {x.dtype.name for x in (*after.weights.values(), *after.tally.sums)} == {"float32"}
