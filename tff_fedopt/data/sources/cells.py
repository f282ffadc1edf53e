"""Reading a column's text as numbers or categories. What is ambiguous is refused."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tff_fedopt.data.sources.sheet import Column

_MISSING = pa.array(["", "-", "?", ".", "na", "n/a", "#n/a", "nan", "null"], pa.large_string())
_SPACES = "[ '\u2019\u00a0\u2009\u202f]"
_UNIT = r"\pZ*(?P<unit>[\p{Sc}%]|[\pL°][\pL/²³]{0,9}$)\pZ*"
_OR_CATEGORIES = "or name the column in --categorical_columns."


def _number_pattern(decimal: str) -> str:
    point, group = re.escape(decimal), re.escape("." if decimal == "," else ",")
    grouped = rf"[1-9]\d{{0,2}}(({group}\d\d)*({group}\d{{3}})+|({_SPACES}\d{{3}})+)"
    return rf"^[-+]?((\d+|{grouped})({point}\d*)?|{point}\d+)(e[-+]?\d+)?$"


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern, ignore_case=True))


def missing(column: Column) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(column.cells), _MISSING))


class Numbers:
    """Which cells of a column are numbers, with a decimal point and with a decimal comma."""

    def __init__(self, column: Column):
        self.column, text = column, column.cells
        self.absent, self._units = missing(column), pa.repeat("", len(text))
        if (matches(text, r"[^-\d.,]|.-$") & ~self.absent).any():
            self.absent = self.absent | matches(text, r"^[-+]?(inf|infinity|∞)$")
            self._units = pc.struct_field(pc.extract_regex(text, _UNIT), "unit").fill_null("")
            text = pc.replace_substring_regex(text, _UNIT, "", max_replacements=1)
            text = pc.replace_substring(text, "\u2212", "-")
            text = pc.replace_substring_regex(text, r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2")
        self._text = text
        self._valid = {mark: matches(text, _number_pattern(mark)) for mark in ".,"}
        self._either = self._valid["."] | self._valid[","]
        self.proven = {m for m in ".," if (self._either & ~self._valid[_other(m)]).any()}

    @property
    def are_meant(self) -> bool:
        """One plain number is enough, but a few cells such as `1st` are not."""
        plain = self._either & ~matches(self._units, r"\pL")
        return bool(plain.any() or 2 * self._either.sum() > (~self.absent).sum())

    def mark(self, given: str | None, proven_in_file: set[str]) -> str:
        """The user decides; or the column's own cells; or the file's other columns."""
        usual = self.column.origin.decimal
        if self.column.is_typed:  # whatever is said of the file's text
            if (text := self._either & matches(self._text, ",")).any():
                raise self.column.error(text, "is stored as text, unlike other numbers there.")
            return "."
        if self.proven and not given:
            return max(".,", key=lambda mark: self._valid[mark].sum())
        if given or len(proven_in_file) == 1:
            return given or min(proven_in_file)
        if (doubtful := self._either & matches(self._text, f"[{_other(usual)}]")).any():
            raise self.column.error(
                doubtful,
                "could be a fraction or thousands. Say which with --csv_decimal=point or comma.",
            )
        return usual

    def values(self, mark: str) -> np.ndarray:
        """NaN where `absent`; any other cell must be a number, and all in one unit."""
        column, present = self.column, ~self.absent
        if (bad := ~self._valid[mark] & present).any():
            spelling = "point" if mark == "." else "comma"
            raise column.error(
                bad, f"is not a number with a decimal {spelling}. Mend it, {_OR_CATEGORIES}"
            )
        units = pc.utf8_lower(self._units)
        unit = units[int(present.argmax())]
        if (other := np.asarray(pc.not_equal(units, unit)) & present).any():
            raise column.error(
                other, f"has another unit than the cells above. Mend it, {_OR_CATEGORIES}"
            )
        text = pc.if_else(present, self._text, None)
        if mark == "," or pc.any(pc.match_substring_regex(text, r"[^-\d.]")).as_py():
            text = pc.replace_substring_regex(text, rf"{_SPACES}|^\+|[{_other(mark)}]", "")
            text = pc.replace_substring(text, mark, ".")
        values = np.asarray(pc.cast(text, pa.float64())) / (100 if unit.as_py() == "%" else 1)
        if (huge := np.abs(values) > 1e30).any():
            raise column.error(huge, "is too large to train on.")
        return values


def _other(mark: str) -> str:
    return "." if mark == "," else ","


def categories(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, sorted and in lower case, and each row's place among them."""
    encoded = pc.utf8_lower(column.cells).dictionary_encode()
    composed = [unicodedata.normalize("NFC", name) for name in encoded.dictionary.to_pylist()]
    places, names = pd.factorize(np.array(composed, object), sort=True)
    return names, places[np.asarray(encoded.indices)]
