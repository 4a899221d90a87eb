"""Traced programs that are kept on disk."""

import dataclasses
import os
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from etils import epath

from t2t_jax import TransformerConfig
from t2t_jax.inference.cpu import trace_cache

CONFIG = TransformerConfig(d_ff=3)


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Returns a program's result, and whether it was traced, as a new process would find them."""
    monkeypatch.setattr(trace_cache, "_folder", epath.Path(tmp_path / "traced"))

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


def test_a_damaged_file_is_replaced(call, tmp_path):
    call()
    (file,) = (tmp_path / "traced").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert [call(), call()] == [([3, 12], True), ([3, 12], False)]


def test_a_folder_that_cannot_be_written_costs_only_time(call, tmp_path):
    (tmp_path / "traced").touch()
    assert call() == call() == ([3, 12], True)


def test_a_process_older_than_the_source_has_no_cache(monkeypatch):
    monkeypatch.setattr(trace_cache, "_folder", None)
    trace_cache.cache_traces(started=time.time())
    assert trace_cache._folder
    trace_cache.cache_traces(started=0)
    assert not trace_cache._folder


def test_the_command_translates_the_same_from_its_cache(random_model, tmp_path):
    def translate():
        command = [sys.executable, "-m", "t2t_jax", "translate", "--model", random_model]
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        done = subprocess.run(command, input=b"seven", env=environment, capture_output=True)
        return done.stdout, {x: x.stat().st_mtime for x in tmp_path.glob("*/compiled/traced/*")}

    text, files = translate()
    assert text.strip() and len(files) == 2
    assert translate() == (text, files)
