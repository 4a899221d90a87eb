"""The product of the linear layers in training on a CPU."""

import jax
import numpy as np
from flax import nnx

from t2t_jax.layers.linear import Linear
from t2t_jax.training.cpu_product import cpu_product, use_cpu_product


def test_its_gradients_are_those_of_the_formulas():
    x, kernel, d_y = (np.random.default_rng(0).normal(size=s) for s in ((7, 3), (3, 5), (7, 5)))
    y, backward = jax.vjp(jax.jit(cpu_product), x, kernel)
    found = y, *backward(d_y.astype(np.float32))
    for ours, expected in zip(found, (x @ kernel, d_y @ kernel.T, x.T @ d_y), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_only_the_given_model_takes_it():
    given, other = (nnx.Sequential(Linear(3, 5, use_bias=True, rngs=nnx.Rngs(0))) for _ in "12")
    use_cpu_product(given)
    traced = [str(jax.make_jaxpr(model)(np.ones((2, 3)))) for model in (given, other)]
    assert ["cpu_product" in text for text in traced] == [True, False]
