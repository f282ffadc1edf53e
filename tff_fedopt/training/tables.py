"""CSV files that grow by the round."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.support import files

type Row = Mapping[str, Any]


def flatten(metrics: Any, prefix: str = "") -> dict[str, Any]:
    """Nested metrics as `a/b/c` columns."""
    if isinstance(metrics, Mapping):
        members: Iterable[tuple[Any, Any]] = metrics.items()
    elif getattr(metrics, "ndim", 0) or isinstance(metrics, list | tuple):
        members = enumerate(metrics)
    else:
        return {prefix.rstrip("/"): metrics}
    return {
        k: v for name, member in members for k, v in flatten(member, f"{prefix}{name}/").items()
    }


def as_text(text: object) -> str:
    """Users' text, such as a client's id, kept from being read as a spreadsheet formula."""
    return f"'{text}" if str(text).startswith(("=", "+", "-", "@", "\t", "\r")) else str(text)


def as_cell(value: Any) -> Any:
    """Text as `as_text` gives it; a number, even a negative one, stays a number."""
    return as_text(value) if isinstance(value, str) else value


def write(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with files.replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


class RoundTable:
    """Rows with a `round_num`. Opening it drops those after `last_round`, which will be redone."""

    def __init__(self, path: Path, last_round: int):
        self._path = path
        self._columns: list[str] = []
        if path.exists():
            self._rewrite([], last_round)

    def append(self, rows: Sequence[Row]) -> None:
        names = dict.fromkeys(name for row in rows for name in row)
        if not names.keys() <= set(self._columns):
            self._rewrite(names, float("inf"))
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([row.get(name) for name in self._columns] for row in rows)

    def sync(self) -> None:
        if self._path.exists():
            files.sync(self._path)

    def _rewrite(self, more_columns: Iterable[str], last_round: float) -> None:
        def rows() -> Iterable[Sequence[Any]]:
            with self._path.open(newline="", encoding="utf-8") as file:
                reader = csv.DictReader(
                    line for line in file if line.endswith("\n")
                )  # not cut short
                self._columns = list(dict.fromkeys([*(reader.fieldnames or []), *more_columns]))
                yield self._columns
                for row in reader:
                    if int(row["round_num"]) <= last_round:
                        yield [row.get(name) for name in self._columns]

        self._path.touch()
        write(self._path, rows())
