"""Reading a column's text as numbers, dates or categories. What is ambiguous is refused."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tff_fedopt.data.sources.csv_file import Column

_MISSING = pa.array(["", "-", "?", ".", "na", "n/a", "#n/a", "nan", "null"], pa.large_string())
_SPACES = "[ '\u2019\u00a0\u2009\u202f]"
_WITH_UNIT = r"^(?P<amount>[-+]?[\d.,]*\d) ?(?P<unit>[\pL°][\pL/²³]{0,9})$"
_DAY_FORMS = [
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}",
    r"\d{1,2}[-. ]+[a-z]{3,9}[-., ]+\d{2,4}",
    r"[a-z]{3,9}\.? \d{1,2},? \d{4}",
]
_DATE = rf"^({'|'.join(_DAY_FORMS)})([ t,]+\d{{1,2}}:\d\d.*)?$"


def _number_pattern(decimal: str) -> str:
    point, group = re.escape(decimal), re.escape("." if decimal == "," else ",")
    grouped = rf"[1-9]\d{{0,2}}(({group}\d\d)*({group}\d{{3}})+|({_SPACES}\d{{3}})+)"
    return rf"^[-+]?((\d+|{grouped})({point}\d*)?|{point}\d+)(e[-+]?\d+)?%?$"


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern, ignore_case=True))


def missing(column: Column) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(column.cells), _MISSING))


def _without_unit(column: Column) -> pa.Array:
    """If every cell is an amount with a unit, as in `81.5 kg`."""
    present, parts = ~missing(column), pc.extract_regex(column.cells, _WITH_UNIT)
    if not present.any() or not np.asarray(parts.is_valid())[present].all():
        return column.cells
    units = np.asarray(pc.utf8_lower(parts.field("unit")))
    if not (other := present & (units != units[present][0])).any():
        return pc.if_else(present, parts.field("amount"), column.cells)
    if _matches(column.cells, " ").any():  # unlike 1st and 2nd, or stages 3a and 3b
        raise column.error(
            other,
            "has another unit than the cells above. Convert it, or name the column in "
            "--categorical_columns.",
        )
    return column.cells


def _bare(column: Column) -> pa.Array:
    """Without currency signs and units, and with an ordinary minus."""
    if not _matches(column.cells, r"[^-\d.,]|.-$").any():
        return column.cells
    cells = _without_unit(column)
    for pattern, replacement in (
        ("\u2212", "-"),
        ("[ \u00a0]*[$€£¥][ \u00a0]*", ""),
        ("[ \u00a0\u202f]%", "%"),
        (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


class Numbers:
    """Which cells of a column are numbers, with a decimal point and with a decimal comma."""

    def __init__(self, column: Column):
        self.column, self._text = column, _bare(column)
        self.valid = {mark: _matches(self._text, _number_pattern(mark)) for mark in ".,"}
        self.either = self.valid["."] | self.valid[","]

    def proves(self, mark: str) -> bool:
        return bool((self.valid[mark] & ~self.valid["." if mark == "," else ","]).any())

    def has(self, mark: str) -> np.ndarray:
        return np.asarray(pc.match_substring(self._text, mark)) & self.either

    def values(self, mark: str, absent: np.ndarray) -> np.ndarray:
        """NaN where `absent`; any other cell must be a number."""
        if (bad := ~self.valid[mark] & ~absent).any():
            spelling = "point" if mark == "." else "comma"
            raise self.column.error(
                bad,
                f"is not a number with a decimal {spelling}, as other cells there are. Mend it, or "
                "name the column in --categorical_columns.",
            )
        text = pc.if_else(absent, "nan", self._text)
        percent = np.asarray(pc.ends_with(text, "%"))
        if _matches(text, r"[^-\d.]").any() or mark == ",":
            text = pc.replace_substring_regex(
                text, f"{_SPACES}|%|^\\+|[{'.' if mark == ',' else ','}]", ""
            )
            text = pc.replace_substring(text, mark, ".")
        values = np.asarray(pc.cast(text, pa.float64())) / np.where(percent, 100, 1)
        if (huge := np.abs(values) > 1e30).any():
            raise self.column.error(huge, "is too large to train on.")
        return values


def proven_marks(columns: Iterable[Numbers]) -> set[str]:
    return {mark for column in columns for mark in ".," if column.proves(mark)}


def decimal_mark(numbers: Numbers, proven: set[str]) -> str:
    """The column's own cells decide; failing that, the file's `proven_marks`, or convention."""
    if numbers.proves(".") or numbers.proves(","):
        return max(".,", key=lambda mark: numbers.valid[mark].sum())
    if len(proven) == 1:
        return min(proven)
    usual = "," if numbers.column.layout.separator == ";" else "."
    if (doubtful := numbers.has("." if usual == "," else ",")).any():
        raise numbers.column.error(
            doubtful,
            "could be a fraction or thousands. Say which with --csv_decimal=point or comma.",
        )
    return usual


def are_dates(column: Column) -> np.ndarray:
    return _matches(column.cells, _DATE)


def days(column: Column, absent: np.ndarray, order: str | None) -> np.ndarray:
    """Days since 1970, NaN where `absent`. `order` is `day_first` or `month_first`, if known."""
    encoded = pc.if_else(absent, None, column.cells).dictionary_encode()
    spellings = pd.Series(encoded.dictionary.to_pylist(), dtype=str)
    codes = np.asarray(encoded.indices.fill_null(0))
    # Parsers swap day and month wherever that helps, so the order is settled for the whole column.
    parts = spellings.str.extract(r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{2,4})(.*)$")
    first, second = (pd.to_numeric(parts[index]) for index in (0, 1))
    if order is None:
        dotted = spellings.str.match(r"\d{1,2}\.").any()
        if (first > 12).any() or (dotted and not (second > 12).any()):
            order = "day_first"
        elif not (second > 12).any() and (doubtful := first.notna() & (first != second)).any():
            raise column.error(
                doubtful.to_numpy()[codes] & ~absent,
                "could have the day or the month first. Say which with --csv_dates.",
            )
    day, month = (0, 1) if order == "day_first" else (1, 0)
    ordered = (parts[month] + "/" + parts[day] + "/" + parts[2] + parts[3]).fillna(spellings)
    ordered[pd.to_numeric(parts[month]) > 12] = ""
    moments = pd.to_datetime(ordered, format="mixed", errors="coerce", utc=True)
    values = ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()[codes]
    if (bad := (np.isnan(values) | ~are_dates(column)) & ~absent).any():
        raise column.error(bad, "is not a date in the form of the other cells there.")
    return np.where(absent, np.nan, values)


def categories(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, sorted and in lower case, and each row's place among them."""
    encoded = pc.utf8_lower(column.cells).dictionary_encode()
    composed = [unicodedata.normalize("NFC", name) for name in encoded.dictionary.to_pylist()]
    places, names = pd.factorize(np.array(composed, object), sort=True)
    return names, places[np.asarray(encoded.indices)]
