"""Sentence pairs from tables whose cells are separated by tabs, commas or semicolons."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from t2t_jax.data.columns import (
    CorpusFile,
    by_content,
    by_labels,
    is_header,
    names_both,
    require_sentences,
)
from t2t_jax.data.formats import Pair, join_lines
from t2t_jax.data.malformed import refuse
from t2t_jax.data.text import read_lines
from t2t_jax.errors import UserError, require

_MAX_TITLE_ROWS = 10
_SAMPLE_ROWS = 100
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def read_tsv(file: CorpusFile) -> Iterator[Pair]:
    """Yields the pairs of a TSV file. A row is always one line: real corpora have stray quotes."""
    lines = enumerate(read_lines(file.path, file.encoding, file.on_malformed), 1)
    rows = (_Row(number, line.split("\t")) for number, line in lines if line.strip())
    top = list(itertools.islice(rows, _SAMPLE_ROWS))
    labels = [_Row(line, [_unquoted(cell, True) for cell in cells]) for line, cells in top]
    start, (source, target) = _layout(file, labels)
    header = top[start - 1].cells if start else None
    width = len(header) if header else _usual_width(top)[0]
    sample = [header] if header else [cells for _, cells in top]
    all_quoted = bool(header or len(top) > 1) and all(
        _QUOTED.fullmatch(cell.strip())
        for cells in sample
        for column, cell in enumerate(cells)
        if column in (source, target)
    )
    warned = False
    for line, cells in itertools.chain(top[start:], rows):
        broken = len(cells) < width and cells[-1].startswith('"') and cells[-1].count('"') == 1
        if broken or len(cells) <= max(source, target):
            file.malformed(
                f"line {line}: found {len(cells)} of {width} columns. Put a tab between source "
                "and target, and each pair on one line. "
                "Commas, semicolons and cells with line breaks need a .csv."
            )
            continue
        if len(cells) > width and not warned and "".join(cells[width:]).strip():
            too_wide = f"line {line}: over {width} columns. A tab in a sentence misplaces text."
            if file.on_malformed is not refuse:
                file.malformed(too_wide)
                continue
            warned = True
            file.warn(f", {too_wide}")
        if cells != header:  # concatenated files repeat the header
            yield _unquoted(cells[source], all_quoted), _unquoted(cells[target], all_quoted)


def _unquoted(cell: str, all_quoted: bool) -> str:
    """Strips a cell, and removes its quotes only if a spreadsheet must have added them.

    That is the case if they enclose doubled quotes, or if all cells are quoted.
    """
    quoted = _QUOTED.fullmatch(cell.strip())
    is_escaped = quoted and (all_quoted or '"' in quoted[1])
    return (quoted[1].replace('""', '"') if quoted and is_escaped else cell).strip()


def read_csv(file: CorpusFile) -> Iterator[Pair]:
    """Yields the pairs of a CSV file, whose delimiter is detected."""
    delimiter = _delimiter(file)
    rows = _csv_rows(file, delimiter)
    top = list(itertools.islice(rows, _SAMPLE_ROWS))
    start, (source, target) = _layout(file, top)
    header = top[start - 1].cells if start else None
    width = max(len(header) if header else _usual_width(top)[0], source + 1, target + 1)
    for line, cells in itertools.chain(top[start:], rows):
        if len(cells) <= max(source, target) or "".join(cells[width:]).strip():
            file.malformed(
                f"line {line}: found {len(cells)} columns where {width} are expected. "
                f"Put {delimiter!r} between the cells, and quotes around a cell that holds one."
            )
        elif cells != header:
            yield join_lines(cells[source]), join_lines(cells[target])


def _csv_rows(file: CorpusFile, delimiter: str) -> Iterator[_Row]:
    lines = (f"{x.rstrip(' ')}\n" for x in read_lines(file.path, file.encoding, file.on_malformed))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            for lost in range(line, reader.line_num + 1):  # an open quote takes later lines too
                file.malformed(
                    f"line {lost}: not CSV ({error}). "
                    "Put quotes around a cell that holds one, and double those inside it."
                )
            continue
        if "".join(cells).strip() and (line, cells[0]) != (1, "sep="):  # Excel's delimiter hint
            yield _Row(line, cells)


def _delimiter(file: CorpusFile) -> str:
    """Returns the delimiter that reveals a header, or else gives the most rows of one width.

    Counting delimiters would not do, since sentences are full of commas and semicolons.
    """
    fits = {}
    if file.on_malformed is not refuse:  # reading the table will count the lines
        file = dataclasses.replace(file, on_malformed=lambda _: None)
    for delimiter in ",;\t":
        top: list[_Row] = []
        with contextlib.suppress(UserError):  # reading the table will raise the error again
            top.extend(itertools.islice(_csv_rows(file, delimiter), _SAMPLE_ROWS))
        has_header = any(names_both(file, row.cells) for row in top[: _MAX_TITLE_ROWS + 1])
        fits[delimiter] = has_header, _usual_width(top)[1]
    first, second, _ = sorted(fits, key=fits.__getitem__, reverse=True)
    require(
        fits[first] > fits[second] or not fits[first][1],
        f"{file.path}: either {first!r} or {second!r} may part its cells. "
        f"Add a header such as {file.languages[0]}{second}{file.languages[1]}.",
    )
    return first


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """Returns the most common number of cells above one, and how many rows have that many."""
    widths = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (2, 0)


def _layout(file: CorpusFile, top: list[_Row]) -> tuple[int, tuple[int, int]]:
    """Returns the number of rows above the first pair, and the source and target columns."""
    if top and top[0].cells in (["0", "1"], ["", "0", "1"]):  # pandas's default header
        file.warn(f", line {top[0].line}: taken for a header, and left out.")
        return 1, by_content(file, [row.cells for row in top[1:]])
    try:
        start = _rows_to_header(file, top[: _MAX_TITLE_ROWS + 1])
    except ModuleNotFoundError as error:  # a host with only what training needs
        file.warn(f" is taken to have no header, since {error.name} is not installed.")
        start = 0
    if start:
        labels, pairs = top[start - 1].cells, [row.cells for row in top[start:]]
        columns = by_labels(file, labels)
        for i in columns:
            require_sentences(file, labels[i], [cells[i] for cells in pairs if i < len(cells)])
        return start, columns
    if top and top[0].filled == 1 < len(top[0].cells):
        file.warn(f", line {top[0].line}: read as a pair with an empty side. Is it a title?")
    return 0, by_content(file, [row.cells for row in top])


def _starts_with_languages(file: CorpusFile, rows: list[_Row]) -> bool:
    """Returns whether an apparent header is a data row: the next has the same two languages."""
    first, second = rows[0].cells, rows[-1].cells
    return first != second and first[:2] == second[:2] and is_header(file, first[:2])


def _rows_to_header(file: CorpusFile, top: list[_Row]) -> int:
    """Returns the number of rows up to and including the header, or 0 if there is none."""
    for index, row in enumerate(top):
        above = top[:index]
        if _starts_with_languages(file, top[index : index + 2]):
            if file.columns:
                return 0
            raise file.unclear("each row starts with its own languages")
        if names_both(file, row.cells):
            # A title has fewer cells than the header, or an empty row below it.
            require(
                all(title.filled < row.filled for title in above) or above[-1].line < row.line - 1,
                f"{file.path}, line {row.line}: a header stands below what may be pairs. "
                "Put it first, or leave an empty row between a title and the header.",
            )
            return index + 1
        if all(title.filled < 2 for title in above) and is_header(file, row.cells):
            if file.columns:
                file.warn(f", line {row.line}: taken for a header, and left out.")
            return index + 1
    return 0
