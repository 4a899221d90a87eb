import jax
import numpy as np
import pytest

from t2t_jax.training.config import TrainConfig
from t2t_jax.training.optimizer import make_optimizer, orthogonalised


@pytest.mark.parametrize("shape", [(3, 8, 24), (3, 24, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32) * 7
    u, _, v = np.linalg.svd(x, full_matrices=False)
    values = u.mT @ np.asarray(jax.jit(orthogonalised)(x)) @ v.mT
    np.testing.assert_allclose(values, np.broadcast_to(0.92 * np.eye(8), values.shape), atol=0.3)
    np.testing.assert_allclose(values * (1 - np.eye(8)), 0, atol=1e-3)


def test_only_kernels_are_orthogonalised_each_on_its_own():
    shapes = {"a.kernel": (8, 24), "b.kernel": (8, 24), "a.bias": (24,), "table": (8, 24)}
    generator = np.random.default_rng(0)
    gradients = {name: generator.normal(size=s).astype(np.float32) for name, s in shapes.items()}
    optimizer = make_optimizer(TrainConfig(orthogonal_updates=True))
    updates, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    for name, gradient in gradients.items():
        adam = np.sign(gradient)  # its first step
        expected = 0.2 * 24**0.5 * orthogonalised(adam[None])[0] if "kernel" in name else adam
        np.testing.assert_allclose(updates[name], expected, atol=1e-4)
