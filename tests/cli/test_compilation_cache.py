"""The cache that the commands set up, each time in a process of its own."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import jax
from t2t_jax.cli.compilation import cache_compilations

cache_compilations()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.config.jax_persistent_cache_enable_xla_caches, jax.jit(lambda x: x + 1)(1))
"""


def run(before="", **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "XDG_CACHE_HOME"}
    command = [sys.executable, "-c", before + PROGRAM]
    result = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    assert result.stdout == "none 2\n", result.stderr
    assert "Warning" not in result.stderr


def test_xlas_own_cache_whose_errors_are_fatal_stays_off_in_the_users_folder_too(tmp_path):
    run(JAX_COMPILATION_CACHE_DIR=str(tmp_path))


def test_a_truncated_entry_heals(tmp_path):
    run(XDG_CACHE_HOME=str(tmp_path))
    (entry,) = tmp_path.rglob("jit__lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:99])
    run(XDG_CACHE_HOME=str(tmp_path))
    assert entry.stat().st_size > 99


@pytest.mark.parametrize(
    "before", ["", "import os, pwd; del os.environ['HOME']; pwd.getpwuid = {}.__getitem__"]
)
def test_a_user_needs_no_home(before):
    run(before, HOME="/proc/none")
