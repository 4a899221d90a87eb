"""A folder that one host writes and all hosts read, on a file system that caches look-ups."""

import contextlib
import os
import time
from collections.abc import Callable

import jax
from etils import epath

from t2t_jax.errors import UserError
from t2t_jax.files import is_remote
from t2t_jax.parallel.processes import on_leader, true_everywhere

# By default, NFS caches a file's absence for up to 60 seconds.
_PATIENCE_SECONDS = 70


def write_for_all(folder: epath.Path, write: Callable[[], object]) -> None:
    """Runs `write` in the leader process, and returns once every process sees the folder."""
    on_leader(write)
    if jax.process_count() == 1 or is_remote(folder):
        return
    for _ in range(_PATIENCE_SECONDS):  # counted and not timed, so that all give up together
        if true_everywhere(_exists_uncached(folder)):
            return
        time.sleep(1)
    raise UserError(
        f"Process 0 has written {folder}, but not every host sees it. "
        "Put the work folder on a disk that all hosts share, or in a bucket."
    )


def _exists_uncached(folder: epath.Path) -> bool:
    """Returns whether the folder exists, after refreshing NFS's cache of it and its parents.

    Opening a folder makes NFS ask the server, and drop its cached entries if the folder changed.
    """
    for path in (*reversed(folder.parents), folder):
        with contextlib.suppress(OSError):
            os.close(os.open(path, os.O_RDONLY))
    return folder.exists()
