"""Paths whose brackets, stars and question marks are not treated as glob patterns."""

import glob
from collections.abc import Iterator
from typing import Self

from etils import epath
from etils.epath.gpath import PosixGPath

from t2t_jax.errors import require
from t2t_jax.files import is_remote


class _LiteralPath(PosixGPath):  # type: ignore[misc]
    def glob(self, pattern: str) -> Iterator[Self]:
        return (self / name for name in glob.glob(pattern, root_dir=self))


def literal(folder: epath.Path) -> epath.Path:
    """Returns the folder as a path whose `glob` takes the folder's own name literally.

    Orbax finds a checkpoint's parts by glob, and epath would make the folder part of the pattern.
    """
    return folder if is_remote(folder) else _LiteralPath(folder)


def require_literal(folder: epath.Path) -> None:
    """Refuses a bucket path that clients would treat as a pattern, even when they delete."""
    special = [mark for mark in "*?[#" if mark in str(folder)]
    require(
        not (is_remote(folder) and special),
        f"{folder} has {' and '.join(special)} in its name, which a bucket's clients take for a "
        "pattern or a part of a URL. Choose a name without *, ?, [ and #.",
    )
