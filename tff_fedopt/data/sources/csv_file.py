"""Delimited text, however a spreadsheet saved it."""

import contextlib
import csv
import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tff_fedopt.data.sources import sheet
from tff_fedopt.data.sources.sheet import Row, Sheet
from tff_fedopt.errors import InputError

_SEPARATORS = "\t;|,"  # a comma is the likeliest to be part of a cell


def read(path: Path, encoding: str, known_column: str | None) -> Sheet:
    """The header is the line that has `known_column`; without that, there is none."""
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opened(path, "rt", encoding=encoding, newline="") as file:
            top = list(itertools.islice(file, sheet.HEADER_WITHIN_LINES))
            separator, header = _layout(path, top, known_column)
            body = itertools.chain(top[header.line :], file)
            rows = _rows(path, body, separator, header)
            return sheet.of_rows(path, header, rows, "," if separator == ";" else ".")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as CSV UTF-8, "
            "or name its encoding, as in --csv_encoding=cp1252 or --csv_encoding=utf-16."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be unpacked: {error}") from None


def _layout(path: Path, top: list[str], known_column: str | None) -> tuple[str, Row]:
    readings = {separator: _first_rows(top, separator) for separator in _SEPARATORS}
    if known_column is None:
        for separator, rows in readings.items():
            if rows and all(len(row.cells) > 1 for row in rows):
                return separator, sheet.numbered(len(rows[0].cells))
        raise InputError(f"{path} does not begin with rows of two or more cells.")
    headers = {
        separator: header
        for separator, rows in readings.items()
        if (header := sheet.header_among(rows, known_column))
    }
    if headers:
        return max(headers.items(), key=lambda item: (item[1].filled, -item[1].line))
    widest = max(itertools.chain(*readings.values()), key=lambda row: row.filled, default=None)
    raise sheet.no_such_column(path, known_column, widest.cells if widest else [])


def _first_rows(top: list[str], separator: str) -> list[Row]:
    reader, rows = csv.reader(top, delimiter=separator, skipinitialspace=True), []
    with contextlib.suppress(csv.Error):
        for cells in reader:
            rows.append(Row(reader.line_num, cells))
    return [row for row in rows if row.filled]


def _rows(
    path: Path, lines: Iterable[str], separator: str, header: Row
) -> Iterator[tuple[int, list[str]]]:
    """Each with the line that it begins on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    read, first = 0, header.line + 1
    try:
        for cells in reader:
            if reader.line_num - read > 1 and _are_rows(cells, separator):
                raise csv.Error("it runs over lines that look like rows")
            yield first + read, cells
            read = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {first + read}: a quote is not closed where its cell ends ({error}). "
            "Close it, and double any quote inside the cell."
        ) from None


def _are_rows(cells: list[str], separator: str) -> bool:
    """Two stray quotes make one valid cell of all that lies between them."""
    lines = separator.join(cells).splitlines()
    return all(line.count(separator) >= len(cells) - 1 for line in lines if line)
