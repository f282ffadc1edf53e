"""Tasks on users' own files."""

import csv
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from tff_fedopt.data.examples import Examples
from tff_fedopt.errors import InputError
from tff_fedopt.support import checks, plugins
from tff_fedopt.support.options import Option, Settings, added_later, counting
from tff_fedopt.tasks import dealing, pooled
from tff_fedopt.tasks.task import Presets, Task, TaskKind, rates

_DATA_PATH = Option("data_path", str, None, "Your file or folder.", decides_result=False)
_IMAGE_SIZE = Option("image_size", int, 32, "Images are resized to squares this wide.", counting)
_CLASS_WEIGHTS = Option(
    "class_weights", ("none", "balanced"), "none", "balanced: each class counts alike in the loss."
)
_YEAR = functools.partial(checks.at_least, 1100)
_TEXT_COLUMNS, _TEXT_LENGTH = added_later(
    Option("text_columns", str, "", "Free text; in LEAF's files, the numbers of its fields."),
    Option("text_length", int, 200, "The most words that the default model reads.", counting),
)
_CSV_OPTIONS = [
    Option("label_column", str, None, "What to predict."),
    Option("client_column", str, None, "Whose each row is; by default, its file's in a folder."),
    *added_later(Option("split_column", str, None, "Says train, validation or test.")),
    Option("ignore_columns", str, "", "Not features; written as a line of a CSV file."),
    Option("categorical_columns", str, "", "Categories, though they look like numbers."),
    Option("numeric_columns", str, "", "Amounts, though they look like ids."),
    Option("fill_missing", bool, False, "A missing or infinite number becomes the training mean."),
    Option("csv_header", bool, None, "Without one, columns are called 1, 2 and so on."),
    Option("csv_encoding", str, "utf-8-sig", "Such as cp1252 or utf-16."),
    Option("csv_decimal", ("point", "comma"), None, "Needed only where 1,234 is ambiguous."),
    Option("csv_dates", ("day_first", "month_first"), None, "Only where 1/2/2024 is ambiguous."),
    Option("csv_last_year", int, None, "The latest that a year of two digits can be.", _YEAR),
]
_CSV_PRESETS: Presets = {
    **pooled.PRESETS,
    "fedavgm": rates(0.0316),
    "mime": rates(0.00316, 3.16),
    "mimelite": rates(0.01),
    "local_correction": rates(0.01, 31.6),
    "joint_correction": rates(0.00316),
}
"""For a model that the user chooses; from experiments/csv_presets.py."""
_LINEAR_MLP_PRESETS: Presets = {
    "all": {"model": "linear_mlp", "rounds_per_eval": 2},
    "fedavg": rates(0.3),
    "fedavgm": rates(0.1),
    "fedadam": rates(0.05, 0.075, server_adam_epsilon=1e-3),
    "fedyogi": rates(0.05, 0.075, server_yogi_epsilon=1e-3),
    "fedadagrad": rates(0.05, 0.3, server_adagrad_epsilon=1e-3),
    "mime": rates(0.01),
    "mimelite": rates(0.01),
    "local_correction": rates(0.03, 30.0),
    "joint_correction": rates(0.01),
}
"""experiments/table_defaults.py checks FedAdam's."""


def _path(settings: Settings) -> Path:
    if not settings.data_path:
        raise InputError(f"--task={settings.task} needs --data_path.")
    path = Path(settings.data_path).expanduser()
    if not path.exists():
        raise InputError(f"--data_path names {path}, which does not exist.")
    return path


def _csv(settings: Settings) -> Examples:
    from tff_fedopt.data.sources import table
    from tff_fedopt.models import fitted

    if not settings.label_column:
        raise InputError("--task=csv needs --label_column.")
    start = fitted.read(settings.initial_weights)
    schema = table.Schema(
        label=settings.label_column,
        client=settings.client_column,
        ignored=_names(settings.ignore_columns),
        categorical=_names(settings.categorical_columns),
        numeric=_names(settings.numeric_columns),
        text=_names(settings.text_columns),
        split=settings.split_column,
        has_header=settings.csv_header,
        last_year=settings.csv_last_year,
        encoded=start.encoding if start else None,
        fill_missing=settings.fill_missing,
        encoding=settings.csv_encoding,
        decimal={"point": ".", "comma": ","}.get(settings.csv_decimal),
        date_order=settings.csv_dates,
    )
    return table.read(_path(settings), schema)


def _names(flag: str) -> list[str]:
    return [name for row in csv.reader([flag], skipinitialspace=True) for name in row if name]


def _images(settings: Settings) -> Examples:
    from tff_fedopt.data.sources import images

    return images.read(_path(settings), settings.image_size)


def _npz(settings: Settings) -> Examples:
    from tff_fedopt.data.sources import npz

    return npz.read(_path(settings), as_given=plugins.is_model_file(settings.model))


def _leaf(settings: Settings) -> Examples:
    from tff_fedopt.data.sources import leaf

    return leaf.read(
        _path(settings),
        _names(settings.text_columns),
        as_given=plugins.is_model_file(settings.model),
    )


def _tfds(settings: Settings) -> Examples:
    from tff_fedopt.data.sources import tfds

    folder = _path(settings) if settings.data_path or not settings.tfds_name else None
    return tfds.read(settings.tfds_name, folder, settings.image_size)


def _kind(read: Callable[[Settings], Examples], *options: Option) -> TaskKind:
    def load(settings: Settings) -> Task:
        name = settings.get("tfds_name") or Path(settings.data_path or "").name
        return pooled.task_of(read(settings), settings, name)

    return TaskKind([_DATA_PATH, *options, *pooled.OPTIONS, _CLASS_WEIGHTS], pooled.PRESETS, load)


_TFDS_NAME = Option("tfds_name", str, None, "Such as cifar10; --data_path then holds the datasets.")
KINDS = {
    "csv": dataclasses.replace(
        _kind(
            _csv,
            *_CSV_OPTIONS,
            _TEXT_COLUMNS,
            _TEXT_LENGTH,
            pooled.OBJECTIVE,
            *dealing.PARTITION_OPTIONS,
        ),
        presets=_CSV_PRESETS,
        variants={
            ("text_columns", ...): pooled.PRESETS,
            # That model holds statistics of the rows, which no noise would cover.
            **{("privacy", kind): _CSV_PRESETS for kind in ("dp", "own")},
            **{("model", name): _LINEAR_MLP_PRESETS for name in (None, "linear_mlp")},
        },
    ),
    "images": _kind(_images, _IMAGE_SIZE, *dealing.PARTITION_OPTIONS),
    "npz": _kind(_npz, _TEXT_LENGTH, pooled.OBJECTIVE, *dealing.PARTITION_OPTIONS),
    "leaf": _kind(_leaf, _TEXT_COLUMNS, _TEXT_LENGTH, pooled.OBJECTIVE),
    "tfds": _kind(_tfds, _TFDS_NAME, _IMAGE_SIZE, pooled.OBJECTIVE, *dealing.PARTITION_OPTIONS),
}
