"""Opens a file for reading, decompressed as its name says."""

import contextlib
import importlib
import lzma
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

from etils import epath

from t2t_jax.errors import UserError, require

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Each ending has its format's name and the module that opens it.
COMPRESSIONS = {
    ".gz": ("gzip", "gzip"),
    ".xz": ("xz", "lzma"),
    ".bz2": ("bzip2", "bz2"),
    ".zst": ("Zstandard", _ZSTD),
}


def suffixes(path: str) -> list[str]:
    """The endings of a name, less that of its compression: [".de", ".xml"] for "a.de.XML.gz"."""
    endings = epath.Path(path.lower()).suffixes
    return endings[:-1] if endings and endings[-1] in COMPRESSIONS else endings


def suffix(path: str) -> str:
    """What kind of file a name promises, compressed or not: ".tsv" for "a.TSV.gz"."""
    return "".join(suffixes(path)[-1:])


@contextlib.contextmanager
def reading(path: str) -> Iterator[IO[bytes]]:
    file = epath.Path(path)
    require(file.exists(), f"{path} does not exist. Check the path.")
    require(not file.is_dir(), f"{path} is a folder; name a file.")
    stream: Any
    with file.open("rb") as stream:
        if file.suffix.lower() not in COMPRESSIONS:
            yield stream
            return
        kind, module = COMPRESSIONS[file.suffix.lower()]
        library = importlib.import_module(module)
        damage = OSError, EOFError, zlib.error, getattr(library, "ZstdError", lzma.LZMAError)
        try:
            with library.open(stream) as decompressed:
                yield decompressed
        except damage as error:
            raise UserError(
                f"{path} is not a whole {kind} file ({error}). Fetch it again."
            ) from error
