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


def checked(
    x: Any, y: Any, clients: np.ndarray | None, source: str, *, as_given: bool = False
) -> Examples:
    """Arrays and their labels, or an error that names `source` and the row.

    `as_given` is for a user's whole model, which may take any structure, shape and type.
    """
    if not as_given and (tree.is_nested(x) or tree.is_nested(y)):
        raise InputError(
            f"{source}: several inputs or labels need a built model, or a .keras file."
        )
    arrays = tree.flatten((x, y))
    if not all(array.ndim and len(array) == len(arrays[0]) > 0 for array in arrays):
        of_x, of_y = tree.map_structure(lambda array: array.shape, (x, y))
        raise InputError(
            f"{source}: x has shape {of_x} and y {of_y}; each needs one row an example."
        )
    if clients is not None and clients.shape != (len(arrays[0]),):
        raise InputError(
            f"{source}: there are {len(arrays[0])} examples, but client ids of shape "
            f"{clients.shape}."
        )
    for array in tree.flatten(x):
        is_text = array.dtype.kind == "U" and (as_given or array.size == len(array))
        if array.dtype.kind not in "biuf" and not is_text:
            raise InputError(
                f"{source}: x must hold numbers, or one text an example, but has type "
                f"{array.dtype}."
            )
    with np.errstate(over="ignore"):
        x, y = tree.map_structure(_single, (x, y)) if as_given else (_rows(x), _labels(y, source))
    for name, part in ("x", x), ("y", y):
        for array in (array for array in tree.flatten(part) if array.dtype.kind == "f"):
            if not (finite := np.isfinite(array).reshape(len(array), -1).all(axis=1)).all():
                raise InputError(
                    f"{source}: {name}[{finite.argmin()}] is missing or not a finite number."
                )
    return Examples(x, y, None if clients is None else clients.astype(str))


def _single(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _rows(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "U":
        return x.reshape(-1)
    x = x if x.dtype == np.uint8 else x.astype(np.float32, copy=False)
    return x[:, None] if x.ndim == 1 else x


def _labels(y: np.ndarray, source: str) -> np.ndarray:
    if (labels := one_label_each(y)) is None:
        raise InputError(
            f"{source}: y must be one label an example, or one-hot, but has shape {y.shape}."
        )
    return labels


def one_label_each(y: Any) -> np.ndarray | None:
    if not isinstance(y, np.ndarray) or y.ndim > 2:
        return None
    if y.size == len(y):
        return y.reshape(-1)
    return y.argmax(axis=1) if np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all() else None


def joined(parts: Sequence[tuple[int, Examples]], source: str) -> Examples:
    """One set of examples from (split, examples) pairs."""
    splits, sets = zip(*parts, strict=True)
    if TRAIN not in splits:
        raise InputError(f"{source} has no training examples.")

    def layout(array: np.ndarray) -> str:
        return f"{array.shape[1:]} {'text' if array.dtype.kind == 'U' else array.dtype}"

    layouts = {str((tree.map_structure(layout, e.x), e.clients is not None)) for e in sets}
    if len(layouts) > 1:
        raise InputError(
            f"{source}: its parts differ in (shape and type, having clients): {sorted(layouts)}."
        )
    try:
        x, y, clients = tree.map_structure(
            lambda *arrays: None if arrays[0] is None else np.concatenate(arrays),
            *((e.x, e.y, e.clients) for e in sets),
        )
    except (TypeError, ValueError):
        raise InputError(f"{source}: its parts differ in the shape of their labels.") from None
    return Examples(x, y, clients, np.repeat(splits, [len(tree.flatten(e.y)[0]) for e in sets]))


def check_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{source} takes {size / 2**30:.1f} GiB, and the limit for data held in memory is "
            f"{MAX_BYTES >> 30} GiB. For more, give tff_fedopt.simulate a ClientData."
        )
