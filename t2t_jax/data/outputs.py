"""Where a command writes text, and the checks that keep it from destroying a file."""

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

from t2t_jax.data.compression import COMPRESSIONS
from t2t_jax.errors import require
from t2t_jax.files import is_remote, replacing

STANDARD = (None, "-", "/dev/stdout", "/dev/fd/1")

# What our models and runs, and Hugging Face's, keep beside their config.json.
_MODEL_FILE = re.compile(
    r".*\.(safetensors|model|spm|bin)|metrics\.jsonl|results\.json"
    r"|.*(config|vocab|token|index).*\.json"
)


@contextlib.contextmanager
def writing(path: str | None) -> Iterator[IO[bytes]]:
    """Opens standard output, or a file that appears once it is complete, compressed if so named."""
    if path is None or path in STANDARD:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(replacing(epath.Path(path).expanduser()))
        ending = os.path.splitext(path)[1].lower()
        if ending == ".gz":  # which would otherwise record the name of the partial file
            stream = stack.enter_context(gzip.GzipFile("", "wb", fileobj=stream))
        elif ending in COMPRESSIONS:
            library = importlib.import_module(COMPRESSIONS[ending][1])
            stream = stack.enter_context(library.open(stream, "wb"))
        yield stream


def require_harmless(output: str | None, inputs: Iterable[str | None]) -> None:
    """Refuses to write to an input, or to a part of a model. None stands for a standard stream."""
    shown = "Standard output" if output in STANDARD else output
    written = _identity(1 if output in STANDARD else str(output))
    for name in inputs:
        read = _identity(0 if name is None or name == "-" else name)
        require(not written or written != read, f"{shown} is an input. Name another output.")
    if output not in STANDARD:
        require(
            not _belongs_to_a_model(epath.Path(str(output)).expanduser()),
            f"{output} belongs to a model or a run. Name another output.",
        )


def _identity(file: str | int) -> object:
    """Tells regular files apart, by whichever name or descriptor. Anything else gives None."""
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

    # Both ends of a link count: the Hub's cache is made of links, and so may an output be.
    ends = [path] if is_remote(path) else [os.path.abspath(path), os.path.realpath(path)]
    return (path.exists() or "vocab." in path.name) and any(  # a new vocabulary would be read
        is_part(epath.Path(end)) for end in ends
    )
