"""Lines of text in a file. A line ends at LF alone, and is normalised to NFC and no further."""

import codecs
import contextlib
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import IO, Any

from etils import epath

from t2t_jax.errors import UserError, require
from t2t_jax.files import replacing

MAX_LINE_LENGTH = 10_000_000

# Bad bytes decode to a character that no text holds, so that their line can be named.
_BAD_BYTES = "\udcff"
codecs.register_error("t2t_jax", lambda error: (_BAD_BYTES, error.end))

_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE | re.DOTALL)


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def suffix(path: str) -> str:
    """What kind of file a name promises, compressed or not: ".tsv" for "a.TSV.gz"."""
    return epath.Path(path.lower().removesuffix(".gz")).suffix


def read_sentences(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """The clean lines of a text file, or the segments of one of WMT's SGML files."""
    lines = read_lines(path, encoding)
    if suffix(path) not in (".sgm", ".sgml"):
        return map(clean, lines)
    # Not XML, since it has bare ampersands.
    return (clean(text.replace("\n", " ")) for text in _SEGMENT.findall("\n".join(lines)))


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file, which may be gzipped, without their line ends."""
    file = epath.Path(path)
    require(file.exists(), f"{path} does not exist. Check the path.")
    require(not file.is_dir(), f"{path} is a folder; name a file.")
    try:
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(file.open("rb"))
            if file.suffix.lower() == ".gz":
                stream = stack.enter_context(gzip.open(stream))
            yield from decode_lines(stream, path, encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Fetch it again.") from error


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """A file that appears once it is complete, and is gzipped if its name says so."""
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(replacing(epath.Path(path)))
        if path.lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", fileobj=stream))
        yield stream


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of an open stream, each as soon as it is complete."""
    mend = "Save it as UTF-8, or name its encoding (--encoding, or data.encoding in a config)."
    try:
        text = io.TextIOWrapper(stream, encoding, errors="t2t_jax", newline="\n")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
            # NUL is what UTF-16 without a byte-order mark looks like.
            if _BAD_BYTES in line or (number == 1 and "\0" in line):
                raise UserError(f"{name}, line {number}: not {encoding} text. {mend}")
            if number == 1 and not line.endswith("\n") and "\r" in line.rstrip():
                raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
            if len(line) > MAX_LINE_LENGTH:
                raise UserError(
                    f"{name}, line {number}: over {MAX_LINE_LENGTH:,} characters. "
                    "Put one sentence on each line."
                )
            # Files joined with `cat` have a byte-order mark at the start of each part.
            yield line.lstrip("\ufeff").rstrip("\r\n")
    except LookupError:
        raise UserError(
            f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252."
        ) from None
    except UnicodeError as error:
        raise UserError(f"{name}: not {encoding} text ({error}). {mend}") from error
