"""A table's columns in their roles: client, label and features."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tff_fedopt.data.examples import SPLIT_NAMES, Examples
from tff_fedopt.data.features import Encoding, Feature, Table
from tff_fedopt.data.sources import cells, dates, identifiers, table_files
from tff_fedopt.data.sources.sheet import Column, Origin, Sheet, key, no_such_column
from tff_fedopt.errors import InputError

MAX_CATEGORIES = 1000


@dataclasses.dataclass(frozen=True)
class Schema:
    """Attributes: `encoded` is of a trained model, whose columns are then the features."""

    label: str
    client: str | None = None
    ignored: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    text: Sequence[str] = ()
    split: str | None = None
    fill_missing: bool = False
    has_header: bool | None = None
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    date_order: str | None = None
    last_year: int | None = None
    encoded: Encoding | None = None


def read(path: Path, schema: Schema) -> Examples:
    """`x` is a `Table`, whose features are in the order of their names."""
    if schema.has_header is None and re.fullmatch(r"[-+.\d]+", schema.label):
        raise InputError(
            f"--label_column={schema.label} could be a column's name or its number. Give "
            "--csv_header if the table has a header, and otherwise --nocsv_header."
        )
    known_column = None if schema.has_header is False else schema.label
    skipped = set(map(key, [*schema.ignored, ",".join(schema.ignored)]))
    columns = table_files.read(path, schema.encoding, known_column, skipped)
    ignored, categorical, numeric, text = (
        _keys(names, columns, path)
        for names in (schema.ignored, schema.categorical, schema.numeric, schema.text)
    )
    named = schema.label, schema.client, schema.split
    roles = [_sole(name, columns, ignored, path) for name in named if name]
    if len(taken := {*roles, *ignored, *text}) < len(roles) + len(ignored) + len(text):
        raise InputError(
            "A column can be only one of the label, the client, the split, text and those ignored."
        )
    names = {name: columns[name].name for name in sorted(columns.keys() - taken)}
    if model := schema.encoded:
        names = _of_model([*model.scales, *model.vocabularies], names, path)
        numeric |= set(map(key, model.scales))
        categorical |= set(map(key, model.vocabularies))
    for name in sorted(numeric & categorical):
        raise InputError(f"Column {columns[name].name!r} cannot be both numeric and categorical.")
    for name in [name for name in names if not model and cells.missing(columns[name]).all()]:
        logging.warning("Column %r is empty, so it is no feature.", names.pop(name))

    numbers = {n: cells.Numbers(columns[n]) for n in [*names, roles[0]] if n not in categorical}
    numbers = {name: column for name, column in numbers.items() if column.are_meant}
    proven = {mark for n in numbers.values() if not n.column.is_typed for mark in n.proven}
    dated = set()

    def feature(name: str, *, may_fill: bool) -> Feature:
        column = columns[name]
        if name not in {*categorical, *numbers} and dates.are_dates(column).any():
            values = dates.days(column, cells.missing(column), schema.date_order, schema.last_year)
            dated.add(name)
        elif name in numbers or name in numeric:
            found = numbers.get(name) or cells.Numbers(column)
            values = found.values(found.mark(schema.decimal, proven))
        else:
            # Any text is as good a category as another, but a class or a client must be meant.
            return _categorical(column, may_fill, is_literal=name in {*categorical, *names})
        _require_filled(column, np.isnan(values), may_fill)
        return Feature(column.name, values)

    clients = None
    if schema.client:
        clients = _categorical(columns[roles[1]], False, is_literal=roles[1] in categorical)
    elif path.is_dir():
        clients = _by_file(columns[roles[0]].origin, path)
    features = []
    for name, spelling in names.items():
        found = dataclasses.replace(feature(name, may_fill=schema.fill_missing), name=spelling)
        if name in {*categorical, *numeric, *dated} or not identifiers.is_one(found, clients, path):
            features.append(found if model else _within_limit(found, path))
    if not (features or text):
        raise InputError(f"{path} has no column left to use as a feature.")
    labels = feature(roles[0], may_fill=False).decoded()
    order = [key(name) for name in schema.text if key(name) in text]
    texts = {
        columns[name].name: columns[name].cells.to_numpy(zero_copy_only=False)
        for name in dict.fromkeys([*order, *sorted(text)])
    }
    splits = _splits(columns[roles[-1]]) if schema.split else None
    return Examples(Table(features, texts), labels, clients.decoded() if clients else None, splits)


def _splits(column: Column) -> np.ndarray:
    names, codes = cells.categories(column)
    splits = np.array([SPLIT_NAMES.get(name, -1) for name in names])[codes]
    if (splits < 0).any():
        raise column.error(splits < 0, "is not train, validation or test.")
    return splits


def _keys(names: Sequence[str], columns: Sheet, path: Path) -> set[str]:
    """A repeated heading stands for all of its columns."""
    if key(whole := ",".join(names)) in columns and not set(map(key, names)) <= columns.keys():
        names = [whole]  # a shell took the quotes from around a name with a comma
    for name in names:
        if key(name) not in columns:
            raise no_such_column(path, name, [column.name for column in columns.values()])
    wanted = set(map(key, names))
    return wanted | {name for name, column in columns.items() if key(column.heading) in wanted}


def _sole(name: str, columns: Sheet, ignored: set[str], path: Path) -> str:
    for twin in sorted(_keys([name], columns, path) - {key(name), *ignored}):
        raise InputError(
            f"{path} has more than one column called {name!r}. To use the first, name "
            f"{columns[twin].name!r} in --ignore_columns."
        )
    return key(name)


def _of_model(wanted: list[str], offered: dict[str, str], path: Path) -> dict[str, str]:
    names = {key(name): name for name in wanted}
    for name in sorted(names.keys() - offered.keys()):
        raise InputError(
            f"The model in --initial_weights takes a column {names[name]!r}, which is not among "
            f"the features of {path}."
        )
    for name in sorted(offered.keys() - names.keys()):
        logging.warning("The model in --initial_weights does not take column %r.", offered[name])
    return names


def _by_file(origin: Origin, folder: Path) -> Feature:
    paths = [path.relative_to(folder).as_posix() for path in origin.paths]
    names = [re.sub(r"(\.\w+)?\.gz$|\.\w+$", "", path, flags=re.I) for path in paths]
    return Feature("file", origin.files, np.array(names, object))


def _categorical(column: Column, may_fill: bool, *, is_literal: bool) -> Feature:
    names, codes = cells.categories(column)
    _require_filled(column, (names == "")[codes], may_fill)
    if not is_literal and (absent := cells.missing(column)).any():
        raise column.error(
            absent,
            f"is a missing value, the first of {absent.sum()} there. Fill it in or delete the row; "
            "or, if it means something, name the column in --categorical_columns.",
        )
    return Feature(column.name, codes, names)


def _require_filled(column: Column, absent: np.ndarray, may_fill: bool) -> None:
    if absent.any() and not may_fill:
        raise column.error(
            absent,
            f"is a missing value, the first of {absent.sum()} there. Fill it in or delete the row; "
            "for a feature, there are also --fill_missing and --ignore_columns.",
        )


def _within_limit(feature: Feature, path: Path) -> Feature:
    if feature.categories is not None and (count := len(feature.categories)) > MAX_CATEGORIES:
        raise InputError(
            f"{path}, column {feature.name!r}: {count:,} different values, and the limit for "
            f"categories is {MAX_CATEGORIES:,}. Name it in --text_columns or --ignore_columns, or "
            "group its values."
        )
    return feature
