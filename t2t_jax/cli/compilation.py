"""JAX's persistent compilation cache."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_UNREADABLE = re.compile("Error reading persistent compilation cache entry for '(.+?)'")


def cache_compilations() -> None:
    """Keeps compiled programs for later processes, unless the user has set up a cache already."""
    # JAX would add XLA's autotuning cache, which ends the process if its folder cannot be written,
    # is in a bucket, or is shared with another job.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    # Several processes need a shared cache, and only the user can name one.
    if jax.config.jax_compilation_cache_dir is not None or jax.process_count() > 1:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError, RuntimeError):  # a container's user may have no home
        folder = Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "t2t-jax/compiled"
        )
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
            _delete_unreadable_entries(folder)


def _delete_unreadable_entries(folder: Path) -> None:
    """JAX only warns of an entry that a kill has truncated, and never writes over it."""
    show = warnings.showwarning

    def heal(message: Warning | str, *details: Any, **more: Any) -> None:
        if program := _UNREADABLE.match(str(message)):
            for entry in folder.glob(f"{glob.escape(program[1])}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *details, **more)

    warnings.showwarning = heal
