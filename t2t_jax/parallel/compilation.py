"""JAX's persistent compilation cache."""

import os
from pathlib import Path

import jax


def cache_compilations() -> None:
    """Keeps compiled programs for later processes, unless the user has set up a cache already."""
    # JAX would add XLA's autotuning cache, which ends the process if its folder cannot be written,
    # is in a bucket, or is shared with another job.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # Several processes need a shared cache, and only the user can name one.
    if jax.config.jax_compilation_cache_dir is None and jax.process_count() == 1:  # type: ignore[attr-defined]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "t2t-jax" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
