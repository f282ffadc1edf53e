"""Examples as a source gives them, before they are split."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from tff_fedopt.data.holdout import TEST, TRAIN, VALIDATION
from tff_fedopt.errors import InputError

MAX_BYTES = 8 << 30
SPLIT_NAMES = {
    "train": TRAIN,
    "val": VALIDATION,
    "valid": VALIDATION,
    "validation": VALIDATION,
    "test": TEST,
}


@dataclasses.dataclass(frozen=True)
class Examples:
    """Each array has a row for each example.

    Attributes:
      y: class numbers, class names or real targets.
      clients: ids, if the source has clients.
      splits: `holdout.TRAIN` and so on, if the source comes split.
      classes: names for class numbers, if the source has them.
    """

    x: Any
    y: np.ndarray
    clients: np.ndarray | None = None
    splits: np.ndarray | None = None
    classes: Sequence[str] = ()


def checked(x: np.ndarray, y: np.ndarray, clients: np.ndarray | None, source: str) -> Examples:
    """Arrays of numbers and their labels, or an error that names `source` and the row."""
    if x.ndim == 0 or y.ndim == 0 or len(x) != len(y) or not len(x):
        raise InputError(
            f"{source}: x has shape {x.shape} and y {y.shape}; each needs one row an example."
        )
    if clients is not None and clients.shape != (len(y),):
        raise InputError(
            f"{source}: there are {len(y)} examples, but client ids of shape {clients.shape}."
        )
    if x.dtype.kind not in "biuf":
        raise InputError(f"{source}: x must hold numbers, but has type {x.dtype}.")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(
            f"{source}: y must be one label an example, or one-hot, but has shape {y.shape}."
        )
    with np.errstate(over="ignore"):
        x = x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
    for name, array in (("x", x), ("y", y)):
        if (
            array.dtype.kind == "f"
            and not (finite := np.isfinite(array).reshape(len(x), -1).all(axis=1)).all()
        ):
            raise InputError(
                f"{source}: {name}[{finite.argmin()}] is missing or not a finite number."
            )
    return Examples(
        x[:, None] if x.ndim == 1 else x, y, None if clients is None else clients.astype(str)
    )


def joined(parts: Sequence[tuple[int, Examples]], source: str) -> Examples:
    """One set of examples from (split, examples) pairs."""
    splits, sets = zip(*parts, strict=True)
    if TRAIN not in splits:
        raise InputError(f"{source} has no training examples.")
    layouts = {(e.x.shape[1:], e.x.dtype.name, e.clients is not None) for e in sets}
    if len(layouts) > 1:
        raise InputError(
            f"{source}: its parts differ in (shape, type, having clients): {sorted(layouts)}."
        )
    x, y, clients = tree.map_structure(
        lambda *arrays: None if arrays[0] is None else np.concatenate(arrays),
        *((e.x, e.y, e.clients) for e in sets),
    )
    return Examples(x, y, clients, np.repeat(splits, [len(e.y) for e in sets]))


def check_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} takes {size / 2**30:.1f} GiB, and the limit for data held in memory is "
            f"{MAX_BYTES >> 30} GiB. For more, give tff_fedopt.simulate a ClientData."
        )
