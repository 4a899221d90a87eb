"""Sentence pairs from each kind of corpus file."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence

from t2t_jax.data.languages import names_language
from t2t_jax.data.text import clean, read_lines, read_sentences
from t2t_jax.errors import UserError

Pair = tuple[str, str]
Languages = tuple[str, str]  # source, target

_MOST_TITLE_ROWS = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def read_aligned(source: str, target: str, encoding: str) -> Iterator[Pair]:
    """Line N of one file with line N of the other."""
    pairs = itertools.zip_longest(
        read_sentences(source, encoding), read_sentences(target, encoding)
    )
    for count, pair in enumerate(pairs):
        if pair[0] is None or pair[1] is None:
            longer = count + 1 + sum(1 for _ in pairs)
            counts = (count, longer) if pair[0] is None else (longer, count)
            raise unequal_lengths(source, counts[0], target, counts[1])
        yield pair


def read_parallel(paths: Sequence[str], encoding: str) -> list[list[str]]:
    """The whole of several files that match line by line."""
    texts = [list(read_sentences(path, encoding)) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        if len(text) != len(texts[0]):
            raise unequal_lengths(paths[0], len(texts[0]), path, len(text))
    return texts


def unequal_lengths(first: str, first_count: int, second: str, second_count: int) -> UserError:
    return UserError(
        f"{first} has {first_count} lines but {second} has {second_count}. "
        "They must match line by line."
    )


def read_tsv(path: str, languages: Languages, encoding: str) -> Iterator[Pair]:
    """The first two columns, or those that a header names. A row is always one line."""
    rows = (
        (number, line.split("\t"))
        for number, line in enumerate(read_lines(path, encoding), 1)
        if line.strip()
    )
    columns, all_quoted = (0, 1), False
    top: list[tuple[int, list[str]]] = []
    for number, cells in rows:  # a title of one cell may stand above the header
        if named := _header_columns(cells, languages):
            columns, all_quoted, top = named, cells[named[0]].startswith('"'), []
            break
        top.append((number, cells))
        if sum(bool(cell.strip()) for cell in cells) > 1 or len(top) > _MOST_TITLE_ROWS:
            break
    for number, cells in itertools.chain(top, rows):
        if len(cells) <= max(columns):
            raise UserError(
                f"{path}, line {number}: found {len(cells)} of {max(columns) + 1} columns. "
                "Put a tab between source and target, and each pair on one line."
            )
        yield _cell_text(cells[columns[0]], all_quoted), _cell_text(cells[columns[1]], all_quoted)


def _cell_text(cell: str, all_quoted: bool) -> str:
    """Quotes are text, unless they must be a spreadsheet's: around doubled ones, or on all."""
    quoted = _QUOTED.fullmatch(cell.strip())
    return clean(
        quoted[1].replace('""', '"') if quoted and (all_quoted or '"' in quoted[1]) else cell
    )


def _header_columns(cells: list[str], languages: Languages) -> tuple[int, int] | None:
    for names in (languages, ("source", "target"), ("src", "tgt")):
        source, target = (
            [column for column, cell in enumerate(cells) if names_language(cell, name)]
            for name in names
        )
        if source and target and source[0] != target[0]:
            return source[0], target[0]
    return None


def read_jsonl(path: str, languages: Languages, encoding: str) -> Iterator[Pair]:
    """Hugging Face's records, one to a line. A null is an empty sentence."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)["translation"]
            source, target = (one_line(record[language]) for language in languages)
        except (ValueError, LookupError, TypeError) as error:
            shape = json.dumps({"translation": dict.fromkeys(languages, "...")})
            raise UserError(
                f"{path}, line {number}: expected {shape}, found {line[:80]!r}. "
                "Check the file, and the source and target languages."
            ) from error
        yield source, target


def one_line(text: str | None) -> str:
    line = clean("" if text is None else text).replace("\r\n", " ").replace("\n", " ")
    line.encode()  # JSON can spell half a surrogate pair, which is not text
    return line
