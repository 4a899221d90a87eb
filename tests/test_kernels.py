"""Other ways to compute the same model, each against the plain way."""

import jax
import numpy as np
import pytest

from t2t_jax import TransformerConfig, UserError
from t2t_jax.layers import Execution, SegmentMask, scaled_dot_product_attention
from t2t_jax.model import with_weights
from t2t_jax.parallel.chips import Chip
from t2t_jax.training.kernels import attention_function, choose_kernel
from tests.models import cpu_mesh, one_device, random_batch, random_weights, small_config


def segments(*rows, length):
    """Each row lists the lengths of its sentences."""
    numbered = [np.repeat(np.arange(1, len(row) + 1), row) if row else [] for row in rows]
    return np.array([np.pad(row, (0, length - len(row))) for row in numbered], np.int32)


TARGET = segments([100, 40, 9], [7], [], [150, 1], length=151)
SOURCE = segments([30, 30, 10], [70], [], [1, 20], length=70)
MASKS = {
    "encoder": SegmentMask(SOURCE, SOURCE),
    "decoder": SegmentMask(TARGET, TARGET, causal=True),
    "cross": SegmentMask(TARGET, SOURCE),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("kernel", ["splash", "cudnn"])
def test_a_fused_kernel_equals_plain_attention_forward_and_backward(kernel, mask, monkeypatch):
    if kernel == "cudnn" and jax.default_backend() != "gpu":
        # Without a GPU only our side of the call is tested, with XLA standing in for cuDNN.
        call = jax.nn.dot_product_attention
        stand_in = {"implementation": "xla"}
        monkeypatch.setattr(jax.nn, call.__name__, lambda *x, **kw: call(*x, **kw | stand_in))
    # On a CPU, splash runs in Pallas's interpreter.
    mesh, dtype, tolerance = {
        "splash": (cpu_mesh(data=2, tensor=2), "float32", 1e-4),
        "cudnn": (one_device(), "bfloat16", 0.1),
    }[kernel]
    generator = np.random.default_rng(0)
    query, key, value, upstream = (
        generator.normal(size=(4, 2, x.shape[1], 16)).astype(dtype)
        for x in (mask.queries, mask.keys, mask.keys, mask.queries)
    )
    real = mask.queries[:, None, :, None] > 0

    def results(attend):
        @jax.jit
        def both(*inputs):
            output, backward = jax.vjp(lambda *x: attend(*x, mask) * real, *inputs)
            return output, *backward(upstream)

        return [np.asarray(x, np.float32) for x in both(query, key, value)]

    fused, plain = results(attention_function(kernel, mesh)), results(scaled_dot_product_attention)
    np.testing.assert_allclose(np.concatenate(fused, 2), np.concatenate(plain, 2), atol=tolerance)


def test_scanned_and_rematerialised_layers_give_the_same_gradients_with_dropout():
    config, batch = small_config(layers=2), random_batch(0)
    keys = jax.random.split(jax.random.key(0), 6)

    def gradients(execution):
        def total(weights):
            return (with_weights(config, weights, execution)(*batch, dropout_key=keys) ** 2).mean()

        return jax.jit(jax.grad(total))(random_weights(config))

    plain, other = gradients(Execution()), gradients(Execution(scan=True, remat=True))
    for name in plain:
        np.testing.assert_allclose(other[name], plain[name], atol=1e-5)


CHIPS = {
    "cpu": Chip("cpu", 1),
    "tpu": Chip("tpu", 1),
    "gpu": Chip("gpu", 1, compute_capability=8.0),
    "t4": Chip("gpu", 1, compute_capability=7.5),
    "amd": Chip("gpu", 1),
}


@pytest.mark.parametrize(
    ("platform", "length", "changes", "expected"),
    [
        ("cpu", 4096, {}, "xla"),
        ("tpu", 64, {}, "xla"),
        ("tpu", 1024, {}, "splash"),
        ("tpu", 1024, {"attention_dropout": 0.1}, "xla"),
        ("gpu", 128, {}, "cudnn"),
        ("gpu", 64, {}, "xla"),
        ("gpu", 1024, {"dtype": "float32"}, "xla"),
        ("gpu", 1024, {"d_k": 16}, "xla"),
        ("t4", 1024, {"dtype": "bfloat16"}, "xla"),
        ("amd", 1024, {}, "xla"),
    ],
)
def test_auto_picks_by_platform_and_shape(platform, length, changes, expected):
    assert choose_kernel("auto", TransformerConfig(**changes), CHIPS[platform], length) == expected


def test_auto_takes_bfloat16_only_where_the_chip_has_it():
    chosen = {
        name for name, chip in CHIPS.items() if TransformerConfig().dtype_on(chip) != "float32"
    }
    assert chosen == {"tpu", "gpu", "amd"}


def test_a_kernel_that_cannot_do_the_job_is_refused():
    with pytest.raises(UserError, match="cudnn, which has no attention dropout"):
        choose_kernel("cudnn", TransformerConfig(attention_dropout=0.1), CHIPS["gpu"], 64)
    with pytest.raises(UserError, match=r"compute capability 8\.0"):
        choose_kernel("cudnn", TransformerConfig(), CHIPS["t4"], 64)
