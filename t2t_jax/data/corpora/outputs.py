"""Opens a command's output, and checks that writing it destroys no input or model file."""

import contextlib
import gzip
import importlib
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

from etils import epath

from t2t_jax.data.corpora.compression import COMPRESSIONS
from t2t_jax.errors import require
from t2t_jax.files import is_remote, replacing

STANDARD = (None, "-", "/dev/stdout", "/dev/fd/1")

# The files that a model or work folder, ours or Hugging Face's, keeps beside its config.json.
_MODEL_FILE = re.compile(
    r".*\.(safetensors|model|spm|bin)|metrics\.jsonl|results\.json"
    r"|.*(config|vocab|token|index).*\.json"
)


@contextlib.contextmanager
def writing(path: str | None) -> Iterator[IO[bytes]]:
    """Opens standard output, or a file that is written atomically and compressed by its suffix."""
    if path is None or path in STANDARD:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(replacing(epath.Path(path).expanduser()))
        ending = os.path.splitext(path)[1].lower()
        if ending == ".gz":  # gzip.open would record the name of the temporary file
            stream = stack.enter_context(gzip.GzipFile("", "wb", fileobj=stream))
        elif ending in COMPRESSIONS:
            library = importlib.import_module(COMPRESSIONS[ending][1])
            stream = stack.enter_context(library.open(stream, "wb"))
        yield stream


def require_safe_output(output: str | None, inputs: Iterable[str | None]) -> None:
    """Refuses an output that is an input or part of a model. None means a standard stream."""
    shown = "Standard output" if output in STANDARD else output
    written = _identity(1 if output in STANDARD else str(output))
    for name in inputs:
        read = _identity(0 if name is None or name == "-" else name)
        require(not written or written != read, f"{shown} is an input. Name another output.")
    if output not in STANDARD:
        require(
            not os.path.isdir(os.path.expanduser(str(output))),
            f"{output} is a folder. Name a file.",
        )
        require(
            not _belongs_to_a_model(epath.Path(str(output)).expanduser()),
            f"{output} belongs to a model or a run. Name another output.",
        )


def _identity(file: str | int) -> object:
    """Returns a key that identifies a regular file by any name or descriptor, or else None."""
    if isinstance(file, str) and is_remote(epath.Path(file)):
        return file
    try:
        status = os.stat(os.path.expanduser(file) if isinstance(file, str) else file)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _belongs_to_a_model(path: epath.Path) -> bool:
    def is_part(path: epath.Path) -> bool:
        named = bool(_MODEL_FILE.fullmatch(path.name))
        folders = [x.parent for x in path.parents if x.name in ("checkpoints", "prepared")]
        return any((x / "config.json").exists() for x in [*folders, *[path.parent] * named])

    # Check a symlink and its target: the Hub's cache consists of links, and an output may be one.
    ends = [path] if is_remote(path) else [os.path.abspath(path), os.path.realpath(path)]
    # Even a new vocabulary file does harm, since the model would load it.
    return (path.exists() or "vocab." in path.name) and any(
        is_part(epath.Path(end)) for end in ends
    )
