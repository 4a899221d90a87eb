"""Muon against its formulas in NumPy, and on meshes. test_train_command.py kills and resumes it."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t_jax.parallel.sharding import put_rows
from t2t_jax.training.muon import MOMENTUM, scale_by_muon
from tests.support.models import cpu_mesh, one_device, random_batch, small_config
from tests.training.test_training_step import losses, make_trainer

ORTHOGONALISE = jax.jit(
    lambda x: (muon := scale_by_muon(one_device(), "float32")).update(x, muon.init(x))[0]
)


def orthogonalised(matrix):
    """Newton-Schulz acts on each singular value by itself, and leaves the vectors alone."""
    u, s, vt = np.linalg.svd(np.asarray(matrix, float), full_matrices=False)
    s /= np.linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return u * s @ vt * 0.1 * max(matrix.shape) ** 0.5


@given(st.integers(0, 2**31), st.sampled_from([1e-3, 1.0, 1e3]))
def test_each_matrix_is_orthogonalised_by_itself_whatever_its_scale(seed, scale):
    generator = np.random.default_rng(seed)
    shapes = {"a": (8, 8), "b": (8, 24), "c": (8, 8), "d": (24, 8), "e": (8, 1)}
    gradients = {name: generator.normal(size=x).astype("float32") for name, x in shapes.items()}
    gradients["a"] *= scale
    for name, update in ORTHOGONALISE(gradients).items():
        np.testing.assert_allclose(update, orthogonalised(gradients[name]), atol=1e-3)


def test_it_is_optaxs_muon_but_for_the_size_of_its_steps():
    ours, theirs = (
        scale_by_muon(one_device(), "float32"),
        optax.contrib.scale_by_muon(
            beta=MOMENTUM, weight_dimension_numbers={"w": optax.contrib.MuonDimensionNumbers()}
        ),
    )
    gradient = {"w": np.random.default_rng(0).normal(size=(16, 4)).astype("float32")}
    found, expected = (x.update(gradient, x.init(gradient))[0]["w"] for x in (ours, theirs))
    np.testing.assert_allclose(found, 0.1 * 16**0.5 * expected, atol=1e-4)


def test_three_steps_are_muon_for_the_kernels_and_adam_for_the_rest():
    trainer = make_trainer(optimizer="muon", weight_decay=0.1)
    gradient, state = jax.jit(trainer.gradients), trainer.initial_state()
    kernel, table, norm = (
        "decoder.layers.0.feed_forward.inner.kernel",
        "embedding.table",
        "decoder.layers.0.feed_forward_residual.norm.scale",
    )
    m, v = dict.fromkeys((kernel, table, norm), 0), dict.fromkeys((table, norm), 0)
    for step in (1, 2, 3):
        before, batch = jax.tree.map(np.array, state.weights), random_batch(step)
        summed, (sums, _) = gradient(state.weights, batch, state.step)
        g = {name: np.asarray(summed[name] / sums.tokens, float) for name in m}
        m[kernel] = MOMENTUM * m[kernel] + g[kernel]
        updates = {kernel: orthogonalised(g[kernel] + MOMENTUM * m[kernel]) + 0.1 * before[kernel]}
        for name in v:
            m[name], v[name] = 0.9 * m[name] + 0.1 * g[name], 0.98 * v[name] + 0.02 * g[name] ** 2
            updates[name] = m[name] / (1 - 0.9**step) / (np.sqrt(v[name] / (1 - 0.98**step)) + 1e-9)
        updates[table] += 0.1 * before[table]
        state = trainer.step(state, batch)
        for name, update in updates.items():
            moved = (before[name] - state.weights[name]) / (0.01 * step / 5)
            np.testing.assert_allclose(moved, update, atol=2e-3)


@pytest.fixture(scope="module")
def on_one_device():
    return losses(make_trainer(optimizer="muon"), [random_batch(step) for step in range(12)])


@pytest.mark.parametrize(
    ("mesh", "changes"),
    [((2, 2, 2), {"micro_batches": 2}), ((3, 1, 2), {})],
)
def test_the_mesh_leaves_the_losses_alone(on_one_device, mesh, changes):
    trainer = make_trainer(cpu_mesh(*mesh), optimizer="muon", **changes)
    rows = 6 if mesh[0] == 3 else 8
    batches = [
        put_rows(random_batch(x, empty_rows=rows - 6), trainer.mesh, rows) for x in range(12)
    ]
    assert losses(trainer, batches) == pytest.approx(on_one_device, abs=1e-3)


def test_bfloat16_follows_float32(on_one_device):
    model = small_config(dropout=0.3, dtype="bfloat16")
    trainer = make_trainer(cpu_mesh(2), model, optimizer="muon")
    found = losses(trainer, [random_batch(step) for step in range(12)])
    assert found == pytest.approx(on_one_device, rel=0.02)


@pytest.mark.parametrize("changes", [{"freeze": "encoder.*"}, {"lora_rank": 2}])
def test_frozen_weights_stay_and_have_no_momentum(changes):
    trainer = make_trainer(optimizer="muon", **changes)
    state = trainer.with_frozen(trainer.initial_state(), trainer.initial_frozen())
    before = jax.tree.map(np.array, state)
    for step in range(2):
        state = trainer.step(state, random_batch(step))
    jax.tree.map(np.testing.assert_array_equal, state.frozen, before.frozen)
    assert all(
        (state.weights[x] != before.weights[x]).any() for x in state.weights if "bias" not in x
    )
    paths = jax.tree.leaves_with_path(state.optimizer)
    assert {getattr(path[-1], "key", None) for path, _ in paths} - {None} == state.weights.keys()
