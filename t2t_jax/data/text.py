"""Lines of text in a file. A line ends at LF alone, and is normalised to NFC and no further."""

import codecs
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import IO

from t2t_jax.data.compression import reading, suffix
from t2t_jax.data.markup import read_segments
from t2t_jax.errors import UserError, require

MAX_LINE_LENGTH = 10_000_000

# Bad bytes decode to a character that no text holds, so that their line can be named.
_BAD_BYTES = "\udcff"
codecs.register_error("t2t_jax", lambda error: (_BAD_BYTES, error.end))

_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE | re.DOTALL)
_MARKUP = re.compile(r"\s*<(\?xml\s|(mteval|srcset|refset|tstset)\b)", re.IGNORECASE)


def clean(text: str) -> str:
    """Text as a model is given it."""
    return unicodedata.normalize("NFC", text).strip()


def read_sentences(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """The clean lines of a text file, or the segments of a test set in SGML or XML."""
    return map(clean, read_written(path, encoding))


def read_written(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """The same sentences in the file's own normal form, which is how sacreBLEU scores them."""
    require(
        suffix(path) not in (".tmx", ".parquet"),
        f"{path} is a whole corpus, and not one sentence on each line. Name it alone, as --data.",
    )
    if suffix(path) == ".xml":
        return read_segments(path)
    lines = read_lines(path, encoding)
    if suffix(path) not in (".sgm", ".sgml"):
        return plain_sentences(lines, path)
    # Not XML, since it has bare ampersands.
    return (text.replace("\n", " ").strip() for text in _SEGMENT.findall("\n".join(lines)))


def plain_sentences(lines: Iterator[str], name: str) -> Iterator[str]:
    """Refuses a test set's markup, whose tags would be translated and scored as words."""
    for first in itertools.islice(lines, 1):
        require(
            not _MARKUP.match(first),
            f"{name} is XML or SGML, and not plain text. Give it a name that ends in .xml or .sgm.",
        )
        yield first.strip()
    yield from map(str.strip, lines)


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file, which may be compressed, without their line ends."""
    with reading(path) as stream:
        yield from decode_lines(stream, path, encoding)


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of an open stream, each as soon as it is complete."""
    mend = "Save it as UTF-8, or name its encoding (--encoding, or data.encoding in a config)."
    try:
        text = io.TextIOWrapper(stream, encoding, errors="t2t_jax", newline="\n")
        lines = iter(lambda: text.readline(MAX_LINE_LENGTH + 1), "")
        for number, line in enumerate(_unless_ended_by_cr(lines, name), 1):
            # NUL is what UTF-16 without a byte-order mark looks like.
            if _BAD_BYTES in line or (number == 1 and "\0" in line):
                raise UserError(f"{name}, line {number}: not {encoding} text. {mend}")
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


def _unless_ended_by_cr(lines: Iterator[str], name: str) -> Iterator[str]:
    """A CR inside a line is text, unless that line is all that the file holds."""
    top = list(itertools.islice(lines, 1))
    if top and "\r" in top[0].strip() and "\0" not in top[0]:
        for line in lines:
            top.append(line)
            if line.strip():
                break
        else:
            raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
    yield from itertools.chain(top, lines)
