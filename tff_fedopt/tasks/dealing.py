"""From pooled examples to clients and splits."""

import dataclasses
from typing import Any

import numpy as np
import tree

from tff_fedopt.data import holdout, partition
from tff_fedopt.data.clients import ArrayClients
from tff_fedopt.data.examples import Examples
from tff_fedopt.errors import InputError
from tff_fedopt.support import checks, seeds
from tff_fedopt.support.options import Option, Settings, added_later, counting, only, when

PARTITION_OPTIONS = [
    Option("num_clients", int, 100, "For data without clients: how many to make.", counting),
    Option("partition", tuple(partition.METHODS), "dirichlet", "How to deal examples to them."),
    *only(
        when("partition", "dirichlet", "dirichlet_by_client"),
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
SPLIT_OPTIONS = [
    Option("holdout", ("examples", "clients"), "examples", "What validation and test are made of."),
    Option("validation_fraction", float, 0.1, "The share held out to validate.", checks.below_one),
    Option("test_fraction", float, 0.2, "The share held out to test.", checks.below_one),
    *added_later(
        Option("data_seed", int, None, "Overrides --seed for clients and splits.", checks.seed)
    ),
]
_REGRESSION_BINS = 10


@dataclasses.dataclass(frozen=True)
class Dealt:
    """Attributes: `owners` has each example's place in `ids`; `rows` has those of each split."""

    ids: list[str]
    owners: np.ndarray
    rows: list[np.ndarray]

    def splits(self, arrays: Any) -> list[ArrayClients]:
        """Validation and test stand in for each other, and training for both, if left empty."""
        train, validation, test = (
            ArrayClients.grouped(self.ids, self.owners, arrays, rows) for rows in self.rows
        )
        return [train, validation or test or train, test or validation or train]

    @property
    def note(self) -> str:
        return "" if sum(map(len, self.rows[1:])) else "; scored on its training examples"


def generator(settings: Settings, purpose: str) -> np.random.Generator:
    fixed = settings.get("data_seed")
    return seeds.generator(settings.seed if fixed is None else fixed, purpose)


def deal(examples: Examples, labels: np.ndarray | None, settings: Settings) -> Dealt:
    """`labels` are class numbers, or amounts as floats; None if an example has no single one."""
    ids, owners = _clients(examples, labels, settings)
    splits = _splits(examples, owners, settings)
    kinds = holdout.TRAIN, holdout.VALIDATION, holdout.TEST
    return Dealt(ids, owners, [np.flatnonzero(splits == kind) for kind in kinds])


def _bins(amounts: np.ndarray) -> np.ndarray:
    return np.digitize(
        amounts, np.quantile(amounts, np.arange(1, _REGRESSION_BINS) / _REGRESSION_BINS)
    )


def _clients(
    examples: Examples, labels: np.ndarray | None, settings: Settings
) -> tuple[list[str], np.ndarray]:
    if examples.clients is not None:
        import pandas as pd

        for name in settings.given.keys() & {option.name for option in PARTITION_OPTIONS}:
            raise InputError(f"--{name} is for data without clients, and this data has its own.")
        owners, ids = pd.factorize(examples.clients, sort=True)
        return ids.tolist(), owners
    if labels is None:
        if settings.partition not in ("iid", "skewed"):
            raise InputError(
                f"--partition={settings.partition} deals by label, and these examples have no "
                "single one. Only iid and skewed need none."
            )
        labels = np.zeros(len(tree.flatten(examples.y)[0]), np.int64)
    labels = _bins(labels) if labels.dtype.kind == "f" else labels
    count = settings.num_clients
    if "num_clients" not in settings.given:
        count = max(1, min(count, len(labels) // 20))
    rng, options = generator(settings, "partition"), settings.group("partition_")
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
    free, rng = splits == holdout.TRAIN, generator(settings, "holdout")
    if not free.any():
        raise InputError("The data has no training split.")
    splits[free] = holdout.hold_out(owners[free], settings.holdout, fractions[0], fractions[1], rng)
    return splits
