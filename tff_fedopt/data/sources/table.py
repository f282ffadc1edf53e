"""A CSV's columns in their roles: client, label and features."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tff_fedopt.data.examples import Examples
from tff_fedopt.data.features import Feature, Table
from tff_fedopt.data.sources import cells, csv_file
from tff_fedopt.data.sources.csv_file import Column, key
from tff_fedopt.errors import InputError

MAX_CATEGORIES = 1000
_FEWEST_IDENTIFIERS = 20


@dataclasses.dataclass(frozen=True)
class Schema:
    label: str
    client: str | None = None
    ignored: Sequence[str] = ()
    categorical: Sequence[str] = ()
    fill_missing: bool = False
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    date_order: str | None = None


def read(path: Path, schema: Schema) -> Examples:
    """`x` is a `Table`, whose features are in the order of their names."""
    columns = csv_file.read(path, schema.encoding, schema.label)
    roles = [schema.label, *filter(None, [schema.client]), *schema.ignored]
    for name in (*roles, *schema.categorical):
        if key(name) not in columns:
            raise csv_file.no_such_column(path, name, [column.name for column in columns.values()])
    if len(set(map(key, roles))) < len(roles):
        raise InputError("A column can be only one of the label, the client and those ignored.")
    feature_keys = sorted(columns.keys() - map(key, roles))
    for name in [name for name in feature_keys if cells.missing(columns[name]).all()]:
        logging.warning("Column %r is empty, so it is no feature.", columns[name].name)
        feature_keys.remove(name)
    typed = {*feature_keys, key(schema.label)} - set(map(key, schema.categorical))
    numbers = {name: cells.Numbers(columns[name]) for name in sorted(typed)}
    numbers = {name: column for name, column in numbers.items() if column.either.any()}
    proven = cells.proven_marks(numbers.values())

    def feature(name: str, *, may_fill: bool) -> Feature:
        column, absent = columns[name], cells.missing(columns[name])
        if name in numbers:
            mark = schema.decimal or cells.decimal_mark(numbers[name], proven)
            values = numbers[name].values(mark, absent)
        elif name in typed and cells.are_dates(column).any():
            values = cells.days(column, absent, schema.date_order)
        else:
            return _categorical(column, may_fill)
        _require_filled(column, absent, may_fill)
        return Feature(column.name, values)

    features = [feature(name, may_fill=schema.fill_missing) for name in feature_keys]
    features = [f for f in features if _is_learnable(f, path)]
    if not features:
        raise InputError(f"{path} has no column left to use as a feature.")
    label = feature(key(schema.label), may_fill=False)
    clients = _categorical(columns[key(schema.client)], False).decoded() if schema.client else None
    return Examples(Table(features), label.decoded(), clients)


def _categorical(column: Column, may_fill: bool) -> Feature:
    names, codes = cells.categories(column)
    _require_filled(column, (names == "")[codes], may_fill)
    return Feature(column.name, codes, names)


def _require_filled(column: Column, absent: np.ndarray, may_fill: bool) -> None:
    if absent.any() and not may_fill:
        raise column.error(
            absent,
            f"is a missing value, the first of {absent.sum()} there. Fill it in or delete the row; "
            "for a feature, there are also --fill_missing and --ignore_columns.",
        )


def _is_learnable(feature: Feature, path: Path) -> bool:
    count = 0 if feature.categories is None else len(feature.categories)
    if count == len(feature.values) >= _FEWEST_IDENTIFIERS:
        logging.warning(
            "Column %r has different text in every row, so it is no feature.", feature.name
        )
        return False
    if count > MAX_CATEGORIES:
        raise InputError(
            f"{path}, column {feature.name!r}: {count:,} different values, and the limit for "
            f"categories is {MAX_CATEGORIES:,}. Name it in --ignore_columns, or group its values."
        )
    return True
