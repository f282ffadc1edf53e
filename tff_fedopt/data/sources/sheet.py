"""A table as named columns of text, each cell of which knows where it came from."""

import collections
import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_fedopt.data.examples import check_size
from tff_fedopt.errors import InputError

HEADER_WITHIN_LINES = 50
_ROWS_AT_ONCE = 500  # more would outlive the youngest generation, and slow the garbage collector


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(name.replace("_", " ").replace(",", ", ").split()).casefold()


@dataclasses.dataclass(frozen=True)
class Origin:
    """Attributes:
    files: each row's index in `paths`.
    lines: each row's line in its file.
    decimal: the mark that is usual in files of this kind.
    """

    paths: Sequence[Path]
    files: np.ndarray
    lines: np.ndarray
    decimal: str


@dataclasses.dataclass(frozen=True)
class Column:
    """Attributes:
    heading: as in the file; `name` has a suffix if an earlier column has the same.
    is_typed: its numbers were stored as such, so their mark is a point.
    """

    origin: Origin
    name: str
    heading: str
    cells: pa.Array
    is_typed: bool = False

    def error(self, where: np.ndarray, problem: str) -> InputError:
        """Names the first cell that `where` marks."""
        index, origin = int(np.argmax(where)), self.origin
        return InputError(
            f"{origin.paths[origin.files[index]]}, line {origin.lines[index]}, column "
            f"{self.name!r}: {self.cells[index].as_py()!r} {problem}"
        )


type Sheet = dict[str, Column]
"""By `key`."""


def header_among(rows: Iterable[Row], known_column: str) -> Row | None:
    """A title may mention the column too, but has fewer cells."""
    headers = [row for row in rows if row.filled > 1 and key(known_column) in map(key, row.cells)]
    return max(headers, key=lambda row: (row.filled, -row.line), default=None)


def numbered(width: int) -> Row:
    """The header of a table that has none."""
    return Row(0, [str(number + 1) for number in range(width)])


def no_such_column(path: Path, name: str, names: Sequence[str]) -> InputError:
    if list(names) == numbered(len(names)).cells and names:
        return InputError(f"{path} has columns 1 to {len(names)}, and none called {name!r}.")
    if close := difflib.get_close_matches(name, names, 1):
        return InputError(f"{path} has no column called {name!r}. Did you mean {close[0]!r}?")
    return InputError(
        f"{path} has no column called {name!r}. Found: {', '.join(names[:30]) or 'no table'}. If "
        "there is no header, give --nocsv_header, and name columns by number."
    )


def of_rows(
    path: Path,
    header: Row,
    rows: Iterable[tuple[int, Sequence[str]]],
    decimal: str = ".",
    typed: Sequence[int] = (),
) -> Sheet:
    """Rows may differ in length only by empty cells at their ends."""
    width, chunks, lines, size = len(header.cells), [], [], 0
    for group in itertools.batched(rows, _ROWS_AT_ONCE, strict=False):
        even = [row if len(row) == width else _even(path, header, Row(n, row)) for n, row in group]
        chunks.append(pa.array(even, pa.list_(pa.large_string(), width)))
        lines.append(np.array([line for line, _ in group]))
        check_size(size := size + chunks[-1].nbytes, path)
    if not chunks:
        raise InputError(f"{path} has no rows below its header.")
    table = pa.chunked_array(chunks)
    columns = [pc.list_element(table, number).combine_chunks() for number in range(width)]
    return of_columns(path, header.cells, columns, np.concatenate(lines), decimal, typed)


def _even(path: Path, header: Row, row: Row) -> list[str]:
    width = len(header.cells)
    named = max(number for number, name in enumerate(header.cells, 1) if name.strip())
    if row.filled and (len(row.cells) < named or any(map(str.strip, row.cells[width:]))):
        raise InputError(
            f"{path}, line {row.line}: {len(row.cells)} cells, but the "
            f"{'header' if header.line else 'first row'} has {named}. The line begins "
            f"{row.cells[0][:40]!r}."
        )
    return [*row.cells, *[""] * width][:width]


def of_columns(
    path: Path,
    headings: Sequence[str],
    columns: Sequence[pa.Array],
    lines: np.ndarray,
    decimal: str,
    typed: Sequence[int],
) -> Sheet:
    """Without blank rows. A repeated name gets `.1`, `.2` and so on, as pandas reads it."""
    columns = [pc.utf8_trim_whitespace(cells) for cells in columns]
    filled = [np.asarray(pc.not_equal(cells, "")) for cells in columns]
    if not (rows := np.any(filled, axis=0)).any():
        raise InputError(f"{path} has no rows below its header.")
    origin = Origin([path], np.zeros(rows.sum(), np.int32), lines[rows], decimal)
    sheet: Sheet = {}
    repeats: collections.Counter[str] = collections.Counter()
    for number, heading in enumerate(map(str.strip, headings)):
        name = heading or f"number {number + 1}"
        while key(name) in sheet:
            repeats[key(heading)] += 1
            name = f"{heading}.{repeats[key(heading)]}"
        column = Column(origin, name, heading, columns[number].filter(rows), number in typed)
        if heading:
            sheet[key(name)] = column
        elif filled[number].any() and not _numbers_the_rows(column.cells):
            raise column.error(filled[number][rows], "is in a column that has no name.")
    return sheet


def _numbers_the_rows(cells: pa.Array) -> bool:
    """Such as the nameless first column that pandas and R write."""
    return pc.all(pc.utf8_is_digit(cells)).as_py() and len(cells.unique()) == len(cells)
