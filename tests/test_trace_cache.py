"""Traced programs that are kept on disk."""

import dataclasses

import jax
import numpy as np
import pytest

from t2t_jax import TransformerConfig
from t2t_jax.inference.paged import trace_cache

CONFIG = TransformerConfig(d_ff=3)


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Returns a program's result, and whether it was traced, as a new process would find them."""
    monkeypatch.setattr(trace_cache, "_folder", tmp_path / "traced")

    def call(config=CONFIG, power=2, x=(1.0, 2.0)):
        traces = []

        def program(config, power, inputs):
            traces.append(1)
            return config.d_ff * inputs["x"] ** power

        jitted = jax.jit(trace_cache.traced_once(program), static_argnums=(0, 1))
        return jitted(config, power, {"x": np.array(x)}).tolist(), bool(traces)

    return call


def test_only_a_program_that_differs_is_traced_again(call, monkeypatch):
    assert call() == ([3, 12], True)
    assert call(x=(2.0, 3.0)) == ([12, 27], False)
    assert call(x=(2.0,)) == ([12], True)
    assert call(power=3) == ([3, 24], True)
    assert call(dataclasses.replace(CONFIG, d_ff=5)) == ([5, 20], True)
    monkeypatch.setattr(trace_cache, "_code_version", lambda: "edited")
    assert call() == ([3, 12], True)


def test_a_model_with_the_users_code_is_always_traced(call):
    own = dataclasses.replace(CONFIG, factory="own:Model")
    assert call(own) == call(own) == ([3, 12], True)


def test_a_damaged_file_is_replaced(call, tmp_path):
    call()
    (file,) = (tmp_path / "traced").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert [call(), call()] == [([3, 12], True), ([3, 12], False)]


def test_a_folder_that_cannot_be_written_costs_only_time(call, tmp_path):
    (tmp_path / "traced").touch()
    assert call() == call() == ([3, 12], True)
