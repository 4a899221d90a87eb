import importlib.util
import json
import types

import jax
import numpy as np
import pytest

from t2t_jax.cli import main
from t2t_jax.model import with_weights
from t2t_jax.training.flops import flops_per_row, peak_flops
from tests.models import random_weights, small_config
from tests.runs import command, refusal

pytest.importorskip("ml_collections")
needs_libtpu = pytest.mark.skipif(
    not importlib.util.find_spec("libtpu"), reason="needs the tpu extra"
)

ONE_LAYER = [f"--config.model.num_{side}_layers=1" for side in ("encoder", "decoder")]


def test_flops_are_three_times_those_of_the_forward_products():
    config = small_config(layers=2, d_k=3)
    tokens = np.ones((1, 5), int), np.ones((1, 7), int)
    program = jax.make_jaxpr(with_weights(config, random_weights(config)))(*tokens)
    flops = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            flops += 2 * equation.outvars[0].aval.size * equation.invars[0].aval.shape[summed[0]]
    assert flops_per_row(config, 5, 7) == 3 * flops


@pytest.mark.parametrize(
    ("kind", "peak"),
    [("TPU v5 lite", 197e12), ("TPU v5", 459e12), ("NVIDIA H100 80GB HBM3", 989e12), ("cpu", None)],
)
def test_chips_are_told_apart(kind, peak):
    devices = np.array([types.SimpleNamespace(device_kind=kind)])
    assert peak_flops(types.SimpleNamespace(devices=devices, size=1)) == peak


def test_a_plan_needs_no_corpus(capsys):
    arguments = ["plan", "--config", "tiny", "--devices", "8", "--config.mesh.fsdp=4"]
    main([*arguments, "--json"])
    plan = json.loads(capsys.readouterr().out)
    assert (plan["devices"], plan["mesh"]) == (8, {"data": 2, "fsdp": 4, "tensor": 1})
    assert 16 / 4 < plan["memory_per_device"] / plan["parameters"] < 16 / 3.8
    main(arguments)
    assert "8000 x 128 over fsdp" in capsys.readouterr().out
    assert "a multiple of 3 devices, but there are 8" in refusal(*arguments, "--config.mesh.fsdp=3")


def test_an_unknown_slice_is_refused():
    errors = command("plan", "--config", "demo", "--target", "v6e-7", status=1).stderr
    assert errors == "Error: v6e slices come in 1, 4, 8, 16, 32, 64, 128, 256.\n"


@pytest.mark.tpu_compiler
@needs_libtpu
@pytest.mark.parametrize(("target", "attention"), [("v5litepod-16", "xla"), ("v6e-8", "splash")])
def test_a_small_model_compiles_for_tpu_and_gathers_nothing(target, attention):
    arguments = ["--target", target, f"--config.train.attention={attention}", "--search", "--json"]
    arguments += [*ONE_LAYER, "--config.train.batch_tokens=16384"]
    plan = json.loads(command("plan", "--config", "demo", *arguments).stdout)
    assert plan["devices"] == int(target.split("-")[1])
    assert plan["memory_per_device"] > 12 * plan["parameters"]
    assert set(plan["collectives"]) == {"all-reduce"}
    assert plan["collectives"]["all-reduce"]["bytes"] < 2 * 4 * plan["parameters"]
    assert plan["search"]["memory_per_device"] > 0


@pytest.mark.tpu_compiler
@needs_libtpu
def test_what_does_not_fit_is_said_so():
    huge = ["--config.model.d_ff=8388608", "--target", "v5litepod-1"]
    errors = command("plan", "--config", "demo", *ONE_LAYER, *huge, status=1).stderr
    assert "The training step does not fit on v5litepod-1" in errors
    assert "Traceback" not in errors
