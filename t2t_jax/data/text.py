"""Reads lines of text. Only LF ends a line, and the only Unicode normalisation is NFC."""

import codecs
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import IO

from t2t_jax.data.compression import reading, suffix
from t2t_jax.data.malformed import OnMalformed, refuse
from t2t_jax.data.markup import read_segments
from t2t_jax.errors import UserError, require

MAX_LINE_LENGTH = 10_000_000

# Invalid bytes decode to a lone surrogate, so that the error can give their line number.
_BAD_BYTES = "\udcff"
codecs.register_error("t2t_jax", lambda error: (_BAD_BYTES, error.end))

_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE | re.DOTALL)
_MARKUP = re.compile(r"\s*<(\?xml\s|(mteval|srcset|refset|tstset)\b)", re.IGNORECASE)


def clean(text: str) -> str:
    """Returns the text as a model receives it: in NFC, and stripped."""
    return unicodedata.normalize("NFC", text).strip()


def read_sentences(path: str, encoding: str = "utf-8") -> Iterator[str]:
    """Yields the normalised lines of a text file, or the segments of an SGML or XML test set."""
    return map(clean, read_raw(path, encoding))


def read_raw(
    path: str, encoding: str = "utf-8", on_malformed: OnMalformed = refuse
) -> Iterator[str]:
    """Yields a file's sentences without Unicode normalisation, as sacreBLEU scores them."""
    require(
        suffix(path) not in (".tmx", ".parquet"),
        f"{path} is a whole corpus, and not one sentence on each line. Name it alone, as --data.",
    )
    if suffix(path) == ".xml":
        return read_segments(path)
    if suffix(path) not in (".sgm", ".sgml"):
        return plain_sentences(read_lines(path, encoding, on_malformed), path)
    # An XML parser would reject SGML's bare ampersands.
    segments = _SEGMENT.findall("\n".join(read_lines(path, encoding)))
    return (text.replace("\n", " ").strip() for text in segments)


def plain_sentences(lines: Iterator[str], name: str) -> Iterator[str]:
    """Yields stripped lines. Refuses markup, whose tags would be translated and scored as words."""
    for first in itertools.islice(lines, 1):
        require(
            not _MARKUP.match(first),
            f"{name} is XML or SGML, and not plain text. Give it a name that ends in .xml or .sgm.",
        )
        yield first.strip()
    yield from map(str.strip, lines)


def read_lines(
    path: str, encoding: str = "utf-8", on_malformed: OnMalformed = refuse
) -> Iterator[str]:
    """Yields the lines of a file, which may be compressed, without their line ends."""
    with reading(path) as stream:
        yield from decode_lines(stream, path, encoding, on_malformed)


def decode_lines(
    stream: IO[bytes], name: str, encoding: str = "utf-8", on_malformed: OnMalformed = refuse
) -> Iterator[str]:
    """Yields each line of an open stream as soon as it is complete, and "" for a skipped one."""
    advice = "Save it as UTF-8, or name its encoding (--encoding, or data.encoding in a config)."
    try:
        text = io.TextIOWrapper(stream, encoding, errors="t2t_jax", newline="\n")
        lines = iter(lambda: text.readline(MAX_LINE_LENGTH + 1), "")
        for number, line in enumerate(_refuse_cr_line_ends(lines, name), 1):
            # NUL is what UTF-16 without a byte-order mark looks like.
            if number == 1 and "\0" in line:
                raise UserError(f"{name}, line 1: not {encoding} text. {advice}")
            if len(line) > MAX_LINE_LENGTH:
                raise UserError(
                    f"{name}, line {number}: over {MAX_LINE_LENGTH:,} characters. "
                    "Put one sentence on each line."
                )
            if _BAD_BYTES in line:
                on_malformed(UserError(f"{name}, line {number}: not {encoding} text. {advice}"))
                line = ""
            # Files joined with `cat` have a byte-order mark at the start of each part.
            yield line.lstrip("\ufeff").rstrip("\r\n")
    except LookupError:
        raise UserError(
            f"There is no encoding {encoding!r}. Try utf-8, utf-16 or cp1252."
        ) from None
    except UnicodeError as error:
        raise UserError(f"{name}: not {encoding} text ({error}). {advice}") from error


def _refuse_cr_line_ends(lines: Iterator[str], name: str) -> Iterator[str]:
    """Yields the lines unchanged, but refuses a file whose lines end in CR alone.

    A CR inside a line counts as text, unless that line is the only one in the file.
    """
    top = list(itertools.islice(lines, 1))
    if top and "\r" in top[0].strip() and "\0" not in top[0]:
        for line in lines:
            top.append(line)
            if line.strip():
                break
        else:
            raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
    yield from itertools.chain(top, lines)
