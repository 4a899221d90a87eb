import gc
import logging
import os
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

collect_ignore = ["support/families.py"]  # looking for doctests in it would import PyTorch

# The tests and the commands they start share one compilation cache, which is not the user's.
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
CACHE = os.environ["XDG_CACHE_HOME"] if IS_WORKER else tempfile.mkdtemp(prefix="t2t-jax-tests-")
os.environ["XDG_CACHE_HOME"] = CACHE
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ["EPATH_USE_TF"] = "0"  # TensorFlow would not know of the tests' stand-in for a bucket
# The models are so small that compiling is most of the time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if jax.__version_info__ <= (0, 10, 2):  # a newer XLA may not know the flag, and then aborts
    os.environ["XLA_FLAGS"] += (
        " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1"
    )

jax.config.update("jax_compilation_cache_dir", f"{CACHE}/t2t-jax/compiled")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_default_matmul_precision", "highest")  # a GPU's default is not float32

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


# Tracing makes many objects, which the collector would otherwise walk again and again.
gc.set_threshold(100_000)


def pytest_unconfigure():
    if not IS_WORKER:
        shutil.rmtree(CACHE, ignore_errors=True)


@pytest.fixture(scope="session")
def public_data():
    if "T2T_JAX_DATA" not in os.environ:
        pytest.skip("T2T_JAX_DATA does not name a folder of public corpora")
    return Path(os.environ["T2T_JAX_DATA"])


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A short run of the real command. Tests that change it work on a copy."""
    from tests.support.runs import Run

    run = Run(tmp_path_factory.mktemp("unbroken"))
    run.result = run.train()
    return run


@pytest.fixture(autouse=True)
def plain_logging(monkeypatch):
    """The command, run in this process, takes the log away from caplog."""
    monkeypatch.setattr(logging.getLogger("t2t_jax"), "propagate", True)


@pytest.fixture
def copied(unbroken, tmp_path):
    return unbroken.copy_to(tmp_path)


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A model folder with untrained weights, which are the harder case for search."""
    from tests.support.models import save_random_model

    return save_random_model(tmp_path_factory.mktemp("random") / "model")


@pytest.fixture(scope="session")
def random_bert(tmp_path_factory):
    from tests.support.encoders import save_bert

    return save_bert(tmp_path_factory.mktemp("random") / "bert")


@pytest.fixture
def pod_environment():
    """For processes that find each other on loopback, and share what they compile."""
    plain = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return plain | {"JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": f"{CACHE}/pods"}
