"""A sheet from a table file of any kind, or from a folder of them."""

import dataclasses
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tff_fedopt.data import folders
from tff_fedopt.data.examples import check_size
from tff_fedopt.data.sources import csv_file, sheet
from tff_fedopt.data.sources.sheet import Origin, Row, Sheet, key
from tff_fedopt.errors import InputError

_PARQUET, _EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm")
_UNREAD = (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".feather", ".json")


def read(path: Path, encoding: str, known_column: str | None, ignored: Collection[str]) -> Sheet:
    """The header is the row that has `known_column`; without that, there is none."""

    def one(file: Path) -> Sheet:
        if (suffix := file.suffix.lower()) in _PARQUET:
            return _parquet(file, ignored)
        if suffix in _EXCEL:
            return _excel(file, known_column)
        if suffix in _UNREAD:
            raise InputError(f"{file} is not read. Save it as CSV, .csv.gz, Parquet or .xlsx.")
        return csv_file.read(file, encoding, known_column)

    paths = folders.files_under(path) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"{path} is a folder with no table in it.")
    check_size(sum(file.stat().st_size for file in paths), path)
    return _joined(list(map(one, paths)), paths)


def _parquet(path: Path, ignored: Collection[str]) -> Sheet:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(sum(group.total_byte_size for group in groups), path)
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        try:
            text = pa.nulls(len(values)) if key(name) in ignored else values.combine_chunks()
            columns.append(text.cast(pa.large_string()).fill_null(""))
        except pa.ArrowException:
            raise InputError(
                f"{path}, column {name!r} holds {values.type}. Name it in --ignore_columns."
            ) from None
    typed = [
        number
        for number, kind in enumerate(table.schema.types)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ]
    lines = np.arange(len(table)) + 1
    return sheet.of_columns(path, table.column_names, columns, lines, ".", typed)


def _excel(path: Path, known_column: str | None) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()), path)
        book = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    found, widest = {}, Row(0, [])
    for name, frame in book.items():
        rows = [Row(n, list(map(str, cells))) for n, cells in enumerate(frame.to_numpy(), 1)]
        top = rows[: sheet.HEADER_WITHIN_LINES]
        widest = max([widest, *top], key=lambda row: row.filled)
        if known_column is None and rows:
            found[name] = sheet.numbered(frame.shape[1]), rows
        elif known_column and (header := sheet.header_among(top, known_column)):
            found[name] = header, rows[header.line :]
    if not found:
        raise sheet.no_such_column(path, known_column or "1", widest.cells)
    if len(found) > 1:
        raise InputError(
            f"{path} has a table in each of the sheets {', '.join(found)}. Save the one to train "
            "on by itself, or each client's as a file of its own in one folder."
        )
    ((name, (header, rows)),) = found.items()
    typed = [n for n, values in book[name].items() if any(isinstance(v, float) for v in values)]
    return sheet.of_rows(path, header, rows, ".", typed)


def _joined(sheets: list[Sheet], paths: list[Path]) -> Sheet:
    first, origins = sheets[0], [next(iter(part.values())).origin for part in sheets]
    if len(sheets) == 1:
        return first
    for part, origin, path in zip(sheets, origins, paths, strict=True):
        for name in sorted(part.keys() ^ first.keys()):
            raise InputError(
                f"Only one of {paths[0]} and {path} has a column {(part | first)[name].name!r}."
            )
        # One column's cells settle how all of them are read, so they must be written alike.
        if (origin.decimal, path.suffix.lower()) != (origins[0].decimal, paths[0].suffix.lower()):
            raise InputError(
                f"{paths[0]} and {path} differ in format or separator. Save them alike."
            )
    files = np.repeat(np.arange(len(paths)), [len(origin.lines) for origin in origins])
    whole = Origin(paths, files, np.concatenate([o.lines for o in origins]), origins[0].decimal)
    return {
        name: dataclasses.replace(
            column,
            origin=whole,
            cells=pa.concat_arrays([part[name].cells for part in sheets]),
            is_typed=any(part[name].is_typed for part in sheets),
        )
        for name, column in first.items()
    }
