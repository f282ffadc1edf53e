"""Whether labels are classes or amounts, and the classes' numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tff_fedopt.errors import InputError

MAX_CLASSES = 10_000
_SURELY_CLASSES = 20


def encode(
    labels: np.ndarray, objective: str, names: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Class numbers and the classes' names; or, for regression, amounts and no names."""
    is_text = labels.dtype.kind in "OSU"
    codes, distinct = pd.factorize(
        labels.astype(str) if labels.dtype.kind == "S" else labels, sort=True
    )
    if objective == "auto":
        objective = _objective(np.asarray(distinct))
    if objective == "regression":
        if is_text:
            raise InputError(f"Regression needs numbers as labels, but one is {distinct[0]!r}.")
        return labels.astype(np.float32), []
    if not 2 <= len(distinct) <= MAX_CLASSES:
        raise InputError(
            f"Classification needs 2 to {MAX_CLASSES:,} different labels, not {len(distinct):,}."
        )
    if labels.dtype.kind not in "iu":
        return codes.astype(np.int32), list(map(_name, distinct))
    # Whole numbers that are class numbers already keep their meaning, even if some never occur.
    count = len(names) or int(distinct[-1]) + 1
    if distinct[0] >= 0 and distinct[-1] < count <= max(len(names), 2 * len(distinct)):
        return labels.astype(np.int32), list(names) or [str(number) for number in range(count)]
    if names:
        outside = distinct[0] if distinct[0] < 0 else distinct[-1]
        raise InputError(f"Label {outside} is outside the dataset's classes, 0 to {count - 1}.")
    return codes.astype(np.int32), [str(number) for number in distinct]


def as_classes(labels: np.ndarray, names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """The labels' numbers among the `classes` of a trained model."""
    distinct, codes = np.unique(labels, return_inverse=True)
    found = [names[value] if names else _name(value) for value in distinct]
    numbers = pd.Index(classes).get_indexer(found)
    if (numbers < 0).any():
        raise InputError(
            f"The model in --initial_weights has no class {found[numbers.argmin()]!r}; it has "
            f"{', '.join(classes[:30])}. For other classes, load it in a --model function."
        )
    return numbers[codes].astype(np.int32)


def _name(label: object) -> str:
    if isinstance(label, float | np.floating):
        return f"{label:.15g}"
    return label.decode() if isinstance(label, bytes) else str(label)


def _objective(distinct: np.ndarray) -> str:
    if distinct.dtype.kind == "f" and (distinct % 1).any():
        return "regression"
    if distinct.dtype.kind not in "iuf" or len(distinct) <= _SURELY_CLASSES:
        return "classification"
    if distinct.dtype.kind != "f" and distinct[0] == 0 and distinct[-1] < 1.1 * len(distinct):
        return "classification"
    raise InputError(
        f"The labels are {len(distinct):,} different whole numbers, which could be classes or "
        "amounts. Say which with --objective=classification or --objective=regression."
    )
