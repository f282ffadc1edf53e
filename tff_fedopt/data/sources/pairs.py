"""One client's data from Python, in any form, as a pair of NumPy arrays."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tree

from tff_fedopt.data import examples
from tff_fedopt.errors import InputError

_ROWS_AT_ONCE = 1024
_NO_ROWS = np.empty(0), np.empty(0)


def column(frame: Any, name: str | None) -> Any:
    if name is None or name not in frame:
        problem = "Name the labels with label_column" if name is None else f"There is no {name!r}"
        raise InputError(f"{problem}. The columns are {list(frame)[:30]}.")
    return frame[name]


@dataclasses.dataclass
class PairReader:
    """Makes one client's `(x, y)` of NumPy arrays. Frames take the first one's order of columns."""

    label: str | None
    model: Any
    ignored: Any
    columns: list[str] | None = None

    def pair(self, data: Any, source: str) -> tuple[Any, Any]:
        if hasattr(data, "element_spec") and not hasattr(data, "arrays"):
            data = self._of_dataset(data, source)
        data = getattr(data, "arrays", data)  # of `Batches`
        if isinstance(data, Mapping) and data.keys() == {"x", "y"} and not self.label:
            data = data["x"], data["y"]
        elif isinstance(data, pd.DataFrame):
            data = data.drop(columns=column(data, self.label).name), data[self.label]
        elif isinstance(data, Mapping):
            rest = {name: values for name, values in data.items() if name != self.label}
            is_named = isinstance(getattr(self.model, "input", None), Mapping) or len(rest) > 1
            data = rest if is_named else next(iter(rest.values()), None), column(data, self.label)
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InputError(
                f"{source} must be (x, y), a frame, or a dataset of (x, y), but is a "
                f"{type(data).__name__}."
            )
        x = self._of_frame(data[0], source) if isinstance(data[0], pd.DataFrame) else data[0]
        inputs, outputs = (getattr(self.model, side, None) or () for side in ("inputs", "outputs"))
        return _arrays(x, len(inputs), source), _arrays(data[1], len(outputs), source)

    def _of_frame(self, frame: pd.DataFrame, source: str) -> Any:
        ignored = self.ignored.split(",") if isinstance(self.ignored, str) else list(self.ignored)
        frame = frame.drop(columns=ignored, errors="ignore").rename(columns=str)
        self.columns = self.columns or list(frame)
        if set(frame) != set(self.columns):
            raise InputError(f"{source} differs in its columns: {set(frame) ^ set(self.columns)}.")
        if isinstance(inputs := getattr(self.model, "input", None), Mapping):
            return {name: column(frame, name) for name in inputs}
        texts = list(frame.select_dtypes(exclude=["number", "bool"]))
        if texts and len(self.columns) > 1:
            raise InputError(
                f"{source}: a built model takes numbers, unlike the columns {texts}. Encode or "
                "drop them, or leave out the model for one of ours, which encodes them."
            )
        return (
            frame[texts[0]] if texts else frame[self.columns].to_numpy(np.float32, na_value=np.nan)
        )

    def _of_dataset(self, dataset: Any, source: str) -> Any:
        if dataset.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY:
            raise InputError(
                f"{source} repeats for ever. Drop the repeat; a round sets the epochs."
            )
        if not self._is_batched(dataset.element_spec):
            dataset = dataset.batch(_ROWS_AT_ONCE)
        batches, size = [], 0
        try:
            for batch in dataset.as_numpy_iterator():
                examples.check_size(
                    size := size + sum(a.nbytes for a in tree.flatten(batch)), source
                )
                batches.append(batch)
            return tree.map_structure(lambda *parts: np.concatenate(parts), *batches or [_NO_ROWS])
        except (ValueError, sys.modules["tensorflow"].errors.InvalidArgumentError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{source}: its examples must have one shape, so pad them. {error}"
            ) from None

    def _is_batched(self, spec: Any) -> bool:
        shapes = [part.shape for part in tree.flatten(spec)]
        if not all(shape.rank for shape in shapes) or len({shape[0] for shape in shapes}) > 1:
            return False
        if inputs := getattr(self.model, "inputs", None):  # a batch has the rank that it takes
            x = spec["x"] if isinstance(spec, Mapping) and "x" in spec else spec
            ranks = [len(part.shape) for part in tree.flatten(x[0] if isinstance(x, tuple) else x)]
            if max(ranks) > 1:
                return max(ranks) >= max(len(part.shape) for part in inputs)
        return shapes[0][0] is None or max(shape.rank for shape in shapes) > 1


def _arrays(values: Any, count: int, source: str) -> Any:
    """A tuple or a mapping has several arrays. A list has rows, unless the model takes `count`."""
    if isinstance(values, Mapping):
        return {str(name): _array(member, source) for name, member in values.items()}
    if isinstance(values, tuple) or (isinstance(values, list) and len(values) == count > 1):
        return tuple(_array(member, source) for member in values)
    return _array(values, source)


def _array(values: Any, source: str) -> np.ndarray:
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    except ValueError as error:
        raise InputError(
            f"{source}: its examples must have one shape, and several inputs be a tuple or a "
            f"mapping. {error}"
        ) from None
    if array.dtype.kind not in "OS":
        return array
    if pd.isna(array).any():
        raise InputError(
            f"{source} has a missing value, in row {np.nonzero(pd.isna(array))[0][0]}."
        )
    cells = [cell.decode() if isinstance(cell, bytes) else cell for cell in array.flat]
    if any(isinstance(cell, str) for cell in cells):  # as an array, each is as long as the longest
        examples.check_size(4 * len(cells) * max(len(str(cell)) for cell in cells), source)
    return np.array(cells).reshape(array.shape)
