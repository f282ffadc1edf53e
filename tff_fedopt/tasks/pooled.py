"""From any source's examples to a task: clients, held-out splits, preprocessing and a model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tff_fedopt.data import holdout, partition
from tff_fedopt.data.clients import ArrayClients, Clients, MappedClients
from tff_fedopt.data.examples import Examples
from tff_fedopt.data.features import Encoding, Table, packed
from tff_fedopt.errors import InputError
from tff_fedopt.support import checks, seeds
from tff_fedopt.support.options import Option, Settings, counting, only, when
from tff_fedopt.tasks.task import Presets, Task, rates

if TYPE_CHECKING:
    from tff_fedopt.models.fitted import Fitted

PARTITION_OPTIONS = [
    Option("num_clients", int, 100, "For data without clients: how many to make.", counting),
    Option("partition", tuple(partition.METHODS), "dirichlet", "How to deal examples to them."),
    *only(
        when("partition", "dirichlet"),
        Option(
            "partition_alpha", float, 0.5, "Smaller gives a client fewer labels.", checks.positive
        ),
    ),
    *only(
        when("partition", "shards"),
        Option("partition_per_client", int, 2, "Shards of label-sorted data.", counting),
    ),
    *only(
        when("partition", "similarity"),
        Option("partition_percent", float, 10.0, "The share dealt IID.", checks.percentage),
    ),
    *only(
        when("partition", "skewed"),
        Option("partition_sigma", float, 1.0, "Of the log-normal sizes.", checks.not_negative),
    ),
]
OPTIONS = [
    Option("holdout", ("examples", "clients"), "examples", "What validation and test are made of."),
    Option("validation_fraction", float, 0.1, "The share held out to validate.", checks.positive),
    Option("test_fraction", float, 0.2, "The share held out to test.", checks.positive),
    Option("model", str, "auto", "auto, linear, mlp, linear_mlp, cnn, or FILE.py:FUNCTION."),
]
OBJECTIVE = Option("objective", ("auto", "classification", "regression"), "auto", "By the labels.")
PRESETS: Presets = {
    "fedavg": rates(0.1),
    "fedavgm": rates(0.1, 0.3),
    "fedadam": rates(0.1, 0.01, server_adam_epsilon=1e-3),
    "fedyogi": rates(0.1, 0.01, server_yogi_epsilon=1e-3),
    "fedadagrad": rates(0.1, 0.1, server_adagrad_epsilon=1e-3),
}
_REGRESSION_BINS = 10


def task_of(examples: Examples, settings: Settings, note: str, *, scaled: bool = False) -> Task:
    """`scaled` inputs need no standardising by the default model."""
    from tff_fedopt.models import fitted, own_data

    start = fitted.read(settings.initial_weights)
    y, classes = _labels(examples, settings.get("objective", "auto"), start)
    ids, owners = _clients(examples, y if classes else _bins(y), settings)
    splits = _splits(examples, owners, settings)
    rows = [
        np.flatnonzero(splits == split)
        for split in (holdout.TRAIN, holdout.VALIDATION, holdout.TEST)
    ]
    encoding = start.encoding if start else None
    if start and bool(encoding) != isinstance(examples.x, Table):
        kinds = ("a table's columns", "arrays")[:: 1 if encoding else -1]
        raise InputError("The model in --initial_weights takes {}, not {}.".format(*kinds))
    if isinstance(examples.x, Table) and not encoding:
        encoding = Encoding.fit(examples.x, rows[0])
    x: Any = encoding.compact(examples.x) if encoding else examples.x
    grouped = [ArrayClients.grouped(ids, owners, (x, y), split_rows) for split_rows in rows]
    clients: list[Clients] = list(grouped)
    train_x, train_y = grouped[0].arrays
    about: dict[str, Any] = {}
    if encoding:
        clients = [MappedClients(split, lambda x, y: (packed(*x), y)) for split in grouped]
        inputs = own_data.Inputs((encoding.width,), "float32", packed(*train_x), encoding)
        about = {"numeric_columns": encoding.scales, "categorical_columns": encoding.vocabularies}
    else:
        inputs = own_data.Inputs(x.shape[1:], x.dtype.name, train_x, scaled=scaled)
    name = settings.model
    if start and "model" not in settings.given:
        name = start.model or "auto"
    if name in own_data.DEFAULTS:
        about["model"] = name
    balanced = settings.get("class_weights") == "balanced"
    model = own_data.model_for(name, inputs, len(classes), train_y, start, balanced=balanced)
    kind = f"{len(classes)} classes" if classes else "regression"
    return Task(clients[0], clients[1], clients[2], model, f"{note}; {kind}", classes, about)


def _labels(
    examples: Examples, objective: str, start: "Fitted | None"
) -> tuple[np.ndarray, list[str]]:
    from tff_fedopt.data import labels

    if start and (start.classes or start.labels):
        trained_for = "classification" if start.classes else "regression"
        if objective not in ("auto", trained_for):
            raise InputError(f"The model in --initial_weights is for {trained_for}.")
        if start.classes:
            return labels.as_classes(examples.y, examples.classes, start.classes), start.classes
        objective = trained_for
    return labels.encode(examples.y, objective, examples.classes)


def _bins(amounts: np.ndarray) -> np.ndarray:
    return np.digitize(
        amounts, np.quantile(amounts, np.arange(1, _REGRESSION_BINS) / _REGRESSION_BINS)
    )


def _clients(
    examples: Examples, labels: np.ndarray, settings: Settings
) -> tuple[list[str], np.ndarray]:
    if examples.clients is not None:
        import pandas as pd

        for name in settings.given.keys() & {option.name for option in PARTITION_OPTIONS}:
            raise InputError(f"--{name} is for data without clients, and this data has its own.")
        owners, ids = pd.factorize(examples.clients, sort=True)
        return ids.tolist(), owners
    count = settings.num_clients
    if "num_clients" not in settings.given:
        count = max(1, min(count, len(labels) // 20))
    rng, options = seeds.generator(settings.seed, "partition"), settings.group("partition_")
    owners = partition.partition(settings.partition, labels, count, rng, **options)
    return [f"{client:0{len(str(count - 1))}}" for client in range(count)], owners


def _splits(examples: Examples, owners: np.ndarray, settings: Settings) -> np.ndarray:
    """The source's own splits stand; those that it lacks are cut from its training examples."""
    splits = np.zeros(len(owners), np.int64) if examples.splits is None else examples.splits.copy()
    fractions = []
    for split, name in ((holdout.VALIDATION, "validation"), (holdout.TEST, "test")):
        if split in splits and f"{name}_fraction" in settings.given:
            raise InputError(f"--{name}_fraction has no effect: the data has its own {name} split.")
        fractions.append(0.0 if split in splits else settings[f"{name}_fraction"])
    free, rng = splits == holdout.TRAIN, seeds.generator(settings.seed, "holdout")
    if not free.any():
        raise InputError("The data has no training split.")
    splits[free] = holdout.hold_out(owners[free], settings.holdout, fractions[0], fractions[1], rng)
    return splits
