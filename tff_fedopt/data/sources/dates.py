"""Reading a column's text as dates. What is ambiguous is refused."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tff_fedopt.data.sources import cells
from tff_fedopt.data.sources.sheet import Column

_DAY_FORMS = [
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/.]\d{1,2}[-/.](\d\d){1,2}",
    r"\d{1,2}[-. ]+[a-z]{3,9}[-., ]+(\d\d){1,2}",
    r"[a-z]{3,9}\.? \d{1,2},? \d{4}",
]
_DATE = rf"^({'|'.join(_DAY_FORMS)})([ t,]+\d{{1,2}}:\d\d.*)?$"
_SHORT_YEAR = r"^(\d{1,2}[-/. ]+[^-/. ]+[-/., ]+)(\d\d)(?!\d)"


def are_dates(column: Column) -> np.ndarray:
    return cells.matches(column.cells, _DATE)


def days(column: Column, absent: np.ndarray, order: str | None, last: int | None) -> np.ndarray:
    """Days since 1970, NaN where `absent`.

    Args:
      order: `day_first` or `month_first`, if known.
      last: the latest year that two digits can stand for, if known.
    """
    encoded = pc.if_else(absent, None, column.cells).dictionary_encode()
    spellings = pd.Series(encoded.dictionary.to_pylist(), dtype=object)
    codes = np.asarray(encoded.indices.fill_null(0))

    def refuse(doubtful: pd.Series, problem: str) -> None:
        if doubtful.any():
            raise column.error(doubtful.to_numpy(bool)[codes] & ~absent, problem)

    if last is None:
        refuse(
            spellings.str.match(_SHORT_YEAR),
            "has a year of two digits. If that comes last, give the latest year that it can stand "
            "for, as in --csv_last_year=2030; or write years in full.",
        )
    else:
        spellings = spellings.str.replace(
            _SHORT_YEAR, lambda m: f"{m[1]}{last - (last - int(m[2])) % 100}", regex=True
        )
    # Parsers swap day and month wherever that helps, so the order is settled for the whole column.
    parts = spellings.str.extract(r"^(\d{1,2})[-/.](\d{1,2})[-/.](.*)$")
    first, second = (pd.to_numeric(parts[index]) for index in (0, 1))
    if order is None and (first > 12).any():
        order = "day_first"
    if order is None and not (second > 12).any():
        refuse(
            first.notna() & (first != second),
            "could have the day or the month first. Say which with --csv_dates.",
        )
    day, month = (0, 1) if order == "day_first" else (1, 0)
    ordered = (parts[month] + "/" + parts[day] + "/" + parts[2]).fillna(spellings)
    ordered[pd.to_numeric(parts[month]) > 12] = ""
    moments = pd.to_datetime(ordered, format="mixed", errors="coerce", utc=True)
    values = ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()[codes]
    if (bad := (np.isnan(values) | ~are_dates(column)) & ~absent).any():
        raise column.error(bad, "is not a date in the form of the other cells there.")
    return np.where(absent, np.nan, values)
