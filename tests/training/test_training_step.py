import functools
import math

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t_jax import TransformerConfig
from t2t_jax.parallel.sharding import put_rows
from t2t_jax.planning.hlo import collectives
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.loss import output_loss
from t2t_jax.training.schedule import paper_schedule, warmup_schedule
from t2t_jax.training.translation import TranslationTrainer
from tests.support.models import (
    cpu_mesh,
    one_device,
    packed,
    random_batch,
    random_pairs,
    small_config,
)
from tests.support.paper import Paper


def make_trainer(mesh=None, model=None, **changes):
    config = TrainConfig(**{"warmup_steps": 5, "learning_rate": 0.01} | changes)
    return TranslationTrainer(
        model or small_config(dropout=0.3), config, mesh or one_device(), seed=0, row_length=16
    )


def losses(trainer, batches):
    state, found = trainer.initial_state(), []
    for batch in batches:
        state = trainer.step(state._replace(tally=trainer.empty_tally()), batch)
        found.append(float(state.tally.sums.loss / state.tally.sums.tokens))
    return found


@pytest.fixture(scope="module")
def trainer():
    return make_trainer(cpu_mesh())


@pytest.fixture(scope="module")
def plain_losses():
    return losses(make_trainer(cpu_mesh(), tuned=False), [random_batch(step) for step in range(30)])


@given(st.integers(1, 300_000))
def test_the_schedule_is_equation_3(step):
    expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    assert float(paper_schedule(512)(step - 1)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("steps", [3, 9, 500])
def test_a_decay_without_an_end_of_its_own_ends_with_the_run(steps):
    rates = make_trainer(schedule="linear", steps=steps).schedule(np.arange(steps))
    assert rates[:-1].min() > 0
    assert rates[-1] == pytest.approx(0 if steps > 5 else 0.01 * steps / 5)


@pytest.mark.parametrize(("decay", "quarter"), [("linear", 1.5), ("cosine", 1 + math.sqrt(0.5))])
def test_decaying_schedules(decay, quarter):
    rates = warmup_schedule(2.0, 10, decay, 110)(np.array([5, 10, 35, 110, 500]) - 1)
    np.testing.assert_allclose(rates, [1, 2, quarter, 0, 0], atol=1e-6)


@pytest.mark.parametrize("length", [8, 7])
def test_the_fused_loss_and_its_gradient_equal_optax(length):
    generator = np.random.default_rng(0)
    features, table = generator.normal(size=(3, length, 4)), generator.normal(size=(11, 4))
    targets, counted = generator.integers(11, size=(3, length)), generator.random((3, length)) < 0.7

    def plain(features, table):
        wanted = optax.smooth_labels(jax.nn.one_hot(targets, 11), 0.2)
        return 3 * optax.softmax_cross_entropy(features @ table.T, wanted).sum(where=counted)

    def fused(features, table):
        return 3 * output_loss(features, table, targets, counted, 0.2).loss

    ours, theirs = (jax.jit(jax.value_and_grad(f, (0, 1)))(features, table) for f in (fused, plain))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_two_steps_are_adam_with_clipping_and_decay_on_the_mean_over_tokens():
    model, pairs = small_config(dropout=0.0), random_pairs(3)
    trainer = make_trainer(model=model, clip_norm=0.5, weight_decay=0.1)
    state, tokens = trainer.initial_state(), sum(len(target) for _, target in pairs)
    name, index, m, v = "decoder.layers.0.feed_forward.output.kernel", (3, 4), 0, 0
    for step in (1, 2):
        paper = Paper(model, state.weights)
        state = trainer.step(
            state._replace(tally=trainer.empty_tally()), packed([pairs[:2], pairs[2:]])
        )
        assert state.tally.sums.tokens == tokens
        assert float(state.tally.sums.nll) == pytest.approx(paper.loss(pairs, 0), rel=1e-5)
        assert state.tally.gradient_norm > 0.5
        g = (
            paper.derivative(name, index, functools.partial(paper.loss, pairs, 0.1))
            / tokens
            * 0.5
            / float(state.tally.gradient_norm)
        )
        m, v = 0.9 * m + 0.1 * g, 0.98 * v + 0.02 * g**2
        adam = m / (1 - 0.9**step) / (math.sqrt(v / (1 - 0.98**step)) + 1e-9)
        before = paper.w[name][index]
        expected = before - 0.01 * step / 5 * (adam + 0.1 * before)
        assert float(state.weights[name][index]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("mesh", "changes"),
    [
        ((8, 1, 1), {}),
        ((2, 2, 2), {}),
        ((2, 2, 1), {"micro_batches": 2, "scan_layers": True}),
        ((2, 1, 1), {"micro_batches": 4, "remat": True}),
    ],
)
def test_meshes_micro_batches_and_empty_rows_leave_the_losses_alone(plain_losses, mesh, changes):
    trainer = make_trainer(cpu_mesh(*mesh), **changes)
    batches = [put_rows(random_batch(step, empty_rows=2), trainer.mesh, 8) for step in range(30)]
    assert losses(trainer, batches) == pytest.approx(plain_losses, abs=1e-4)
    assert trainer.step._cache_size() == 1
    if mesh == (8, 1, 1):  # nothing travels but sums
        program = trainer.step.lower(trainer.abstract_state, batches[0]).compile().as_text()
        assert set(collectives(program)) == {"all-reduce"}


def test_with_fsdp_8_a_device_holds_at_most_15_percent_of_base():
    state = jax.tree.leaves(make_trainer(cpu_mesh(fsdp=8), TransformerConfig()).abstract_state)
    held = sum(math.prod(x.sharding.shard_shape(x.shape)) for x in state)
    assert 1 / 8 < held / sum(x.size for x in state) <= 0.15


def test_rows_and_steps_do_not_share_dropout_masks(trainer):
    pairs = random_pairs(3)

    def loss(row, step):
        state = trainer.initial_state()
        batch = packed([pairs if r == row else [] for r in range(6)])
        return float(trainer.step(state._replace(step=state.step + step), batch).tally.sums.loss)

    assert len({loss(row, step) for row in range(6) for step in range(2)}) == 12
    assert loss(0, 0) == loss(0, 0)


def test_a_batch_of_only_padding_keeps_the_weights_finite(trainer):
    state = trainer.step(trainer.initial_state(), packed([[]] * 6))
    assert state.tally.skipped == 0
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(state))


def test_a_non_finite_gradient_is_skipped(trainer):
    state = trainer.step(trainer.initial_state(), random_batch(0))
    huge = {"embedding.table": state.weights["embedding.table"] * 1e30}
    state = state._replace(weights=state.weights | huge)
    before = jax.tree.map(np.array, state)
    after = trainer.step(state, random_batch(1))
    assert (after.step, after.tally.skipped, after.skipped_in_a_row) == (2, 1, 1)
    for part in ("weights", "optimizer"):
        jax.tree.map(np.testing.assert_array_equal, getattr(before, part), getattr(after, part))


def test_the_state_is_donated(trainer):
    state = trainer.initial_state()
    trainer.step(state, random_batch(0))
    assert all(weight.is_deleted() for weight in state.weights.values())
