"""A CSV file as columns of text, however a spreadsheet saved it."""

import csv
import dataclasses
import difflib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tff_fedopt.data.examples import check_size
from tff_fedopt.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50


def key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(name.replace("_", " ").split()).casefold()


@dataclasses.dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    separator: str
    header: list[str]
    header_line: int

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, with their line numbers. Slow: for messages."""
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(file, delimiter=self.separator)
            for row in reader:
                if reader.line_num > self.header_line and any(cell.strip() for cell in row):
                    yield reader.line_num, row


@dataclasses.dataclass(frozen=True)
class Column:
    layout: Layout
    name: str
    cells: pa.Array

    def error(self, where: pa.Array | np.ndarray, problem: str) -> InputError:
        """Names the first cell that `where` marks."""
        index = int(np.argmax(np.asarray(where)))
        line, _ = next(itertools.islice(self.layout.rows(), index, None))
        return InputError(
            f"{self.layout.path}, line {line}, column {self.name!r}: "
            f"{self.cells[index].as_py()!r} {problem}"
        )


def read(path: Path, encoding: str, known_column: str) -> dict[str, Column]:
    """The columns by `key`. The header is the first line that has `known_column`."""
    check_size(path.stat().st_size, path)
    try:
        layout = _layout(path, encoding, known_column)
        columns = _cells(layout)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as CSV UTF-8, "
            "or name its encoding, as in --csv_encoding=cp1252 or --csv_encoding=utf-16."
        ) from None
    filled = [np.asarray(pc.not_equal(cells, "")) for cells in columns]
    rows = np.any(filled, axis=0)
    if not rows.any():
        raise InputError(f"{path} has no rows below its header.")
    table: dict[str, Column] = {}
    for number, (name, cells) in enumerate(zip(layout.header, columns, strict=True)):
        column = Column(layout, name or f"number {number + 1}", cells.filter(rows))
        if key(name) in table:
            raise InputError(f"{path}, line {layout.header_line}: two columns are called {name!r}.")
        if name:
            table[key(name)] = column
        elif filled[number].any() and not _numbers_the_rows(column.cells):
            raise column.error(filled[number][rows], "is in a column that has no name.")
    return table


def _numbers_the_rows(cells: pa.Array) -> bool:
    """Such as the nameless first column that pandas and R write."""
    return pc.all(pc.utf8_is_digit(cells)).as_py() and len(cells.unique()) == len(cells)


def _layout(path: Path, encoding: str, known_column: str) -> Layout:
    with path.open(encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, _HEADER_WITHIN_LINES))
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                names = [cell.strip() for cell in row]
                if sum(map(bool, names)) > 1:
                    candidates.append(Layout(path, encoding, separator, names, reader.line_num))
        except csv.Error:
            continue
    headers = [c for c in candidates if key(known_column) in map(key, c.header)]
    if headers:  # a title may mention the column too, but has fewer cells
        return max(headers, key=lambda c: (sum(map(bool, c.header)), -c.header_line))
    names = max(candidates, key=lambda c: sum(map(bool, c.header))).header if candidates else []
    raise no_such_column(path, known_column, names)


def no_such_column(path: Path, name: str, names: list[str]) -> InputError:
    close = difflib.get_close_matches(name, names, 1)
    hint = (
        f" Did you mean {close[0]!r}?"
        if close
        else f" Found: {', '.join(names[:30]) or 'no table'}."
    )
    return InputError(f"{path} has no column called {name!r}.{hint}")


def _cells(layout: Layout) -> list[pa.Array]:
    names = [str(number) for number in range(len(layout.header))]
    body = pa.BufferOutputStream()  # Arrow's threads abort if they free a Python buffer at exit
    with layout.path.open(encoding=layout.encoding) as file:
        body.write("".join(itertools.islice(file, layout.header_line, None)).encode())
    try:
        table = pyarrow.csv.read_csv(
            body.getvalue(),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        columns = [column.combine_chunks() for column in table.columns]
    except pa.ArrowInvalid:
        columns = _uneven_cells(layout)
    return [pc.utf8_trim_whitespace(cells) for cells in columns]


def _uneven_cells(layout: Layout) -> list[pa.Array]:
    """For rows that differ in length, which is harmless if only by empty cells at their ends."""
    width, rows = len(layout.header), []
    named = max(number for number, name in enumerate(layout.header, 1) if name)
    for line, row in layout.rows():
        if len(row) < named or any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"{layout.path}, line {line}: {len(row)} cells, but the header has {named}. The "
                f"line begins {row[0][:40]!r}."
            )
        rows.append((row + [""] * width)[:width])
    return [pa.array([row[number] for row in rows], pa.large_string()) for number in range(width)]
