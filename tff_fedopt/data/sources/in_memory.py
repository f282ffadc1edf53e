"""Arrays, frames and datasets from Python, saved as an `.npz` file or a table."""

import dataclasses
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd
import tree

from tff_fedopt.data import examples
from tff_fedopt.data.clients import digest
from tff_fedopt.data.sources import npz
from tff_fedopt.errors import InputError
from tff_fedopt.support import files

_CLIENT, _SPLIT, _LABEL = "client of the row", "split of the row", "label of the row"
_POOLED = "all"
_ROWS_AT_ONCE = 1024
_NO_ROWS = np.empty(0), np.empty(0)
type Parts = dict[str, dict[str, Any]]
"""By split and then by client, whose id is empty for data without clients."""


def saved(
    splits: Mapping[str, Any], given: Mapping[str, Any], folder: Path, *, is_whole: bool, model: Any
) -> dict[str, Any]:
    """`given`, with the settings that read the file.

    A model that `is_whole` takes its data as it is. Otherwise frames are a table to encode.
    """
    given = dict(given)
    label, owner = given.pop("label_column", None), given.pop("client_column", None)
    label, owner = (None if name in (_LABEL, _CLIENT) else name for name in (label, owner))
    parts = {name: dict(_clients(data, owner)) for name, data in splits.items() if data is not None}
    if not all(parts.values()):
        raise InputError(f"There is no client in {min(parts, key=lambda name: len(parts[name]))}.")
    has_clients = "" not in parts["train"]
    if not is_whole and _is_frame(next(iter(parts["train"].values()))):
        own = {"task": "csv", "data_path": _table(parts, label, has_clients, folder)}
        own |= {"label_column": label or _LABEL} | (
            {"client_column": _CLIENT} if has_clients else {}
        )
        return given | own | ({"split_column": _SPLIT} if len(parts) > 1 else {})
    if getattr(model, "preprocessor", None) is not None:  # its inputs are then not the user's
        model = None
    reader = _Reader(label, model, given.pop("ignore_columns", ()))
    if earlier := given.get("data_path"):  # of the run that is to be scored on this data
        reader.columns = npz.columns_of(Path(earlier))
    arrays: dict[str, np.ndarray] = {}
    for name, clients in parts.items():
        found = []
        for client, data in clients.items():
            source = f"Client {client!r} of {name}" if client else f"The data for {name}"
            x, y = reader.pair(data, source)
            if count := max(len(np.atleast_1d(array)) for array in tree.flatten((x, y))):
                ids = np.full(count, client or _POOLED) if has_clients else None
                found.append((examples.TRAIN, examples.checked(x, y, ids, source, as_given=True)))
        if not found:
            raise InputError(f"There are no examples in {name}.")
        whole = examples.joined(_alike(found), name)
        arrays |= npz.flattened(f"x_{name}", whole.x) | npz.flattened(f"y_{name}", whole.y)
        arrays |= {} if whole.clients is None else {f"client_{name}": whole.clients}
    if reader.columns:
        arrays[npz.COLUMNS] = np.array(reader.columns)
    examples.check_size(sum(array.nbytes for array in arrays.values()), "The data")
    layout = np.array(str({name: (array.shape, array.dtype) for name, array in arrays.items()}))
    path = folder / f"clients_{digest([layout, arrays])[:12]}.npz"
    _write_once(path, lambda draft: np.savez(draft, allow_pickle=False, **arrays))
    return given | {"task": "npz", "data_path": str(path.absolute())}


def _write_once(path: Path, write: Callable[[Path], None]) -> None:
    with filelock.FileLock(path.with_name(".lock")):
        if not path.exists():
            with files.replacing(path) as draft:
                write(draft)


def _alike(found: list[tuple[int, examples.Examples]]) -> list[tuple[int, examples.Examples]]:
    """One client's frame may have whole numbers in a column where another's has fractions."""
    try:
        kinds = tree.map_structure(
            lambda *arrays: np.result_type(*{a.dtype for a in arrays}), *(e.x for _, e in found)
        )
    except TypeError, ValueError:
        return found  # `joined` says how they differ

    def cast(array: np.ndarray, kind: np.dtype) -> np.ndarray:
        return array if kind.kind == "U" else array.astype(kind, copy=False)

    return [
        (split, dataclasses.replace(e, x=tree.map_structure(cast, e.x, kinds)))
        for split, e in found
    ]


def _clients(data: Any, owner: str | None) -> Iterator[tuple[str, Any]]:
    if hasattr(data, "create_tf_dataset_for_client"):
        data = {client: data.create_tf_dataset_for_client(client) for client in data.client_ids}
    elif isinstance(data, pd.DataFrame) and owner:
        if _column(data, owner).isna().any():
            raise InputError(f"A row has no value in {owner!r}.")
        data = {client: rows.drop(columns=owner) for client, rows in data.groupby(owner)}
    elif isinstance(data, list) and all(_is_clients_data(member) for member in data):
        data = {f"{number:0{len(str(len(data)))}}": member for number, member in enumerate(data)}
    if not isinstance(data, Mapping) or _is_pair(data):
        yield "", data
        return
    if len(ids := {str(client) for client in data} - {""}) < len(data):
        raise InputError(f"There are {len(data)} clients, but as text only {len(ids)} ids.")
    for client, own in data.items():
        has_owner = isinstance(own, pd.DataFrame) and owner in own
        yield str(client), own.drop(columns=owner) if has_owner else own


def _is_clients_data(data: Any) -> bool:
    return isinstance(data, tuple | pd.DataFrame) or hasattr(data, "element_spec")


def _is_pair(data: Mapping[Any, Any]) -> bool:
    return data.keys() == {"x", "y"} and not _is_clients_data(data["y"])


def _is_frame(data: Any) -> bool:
    return isinstance(data[0] if isinstance(data, tuple | list) and data else data, pd.DataFrame)


def _column(frame: Any, name: str | None) -> Any:
    if name is None or name not in frame:
        problem = "Name the labels with label_column" if name is None else f"There is no {name!r}"
        raise InputError(f"{problem}. The columns are {list(frame)[:30]}.")
    return frame[name]


def _table(parts: Parts, label: str | None, has_clients: bool, folder: Path) -> str:
    frames = []
    for name, clients in parts.items():
        for client, data in clients.items():
            if not _is_frame(data):
                raise InputError(f"Client {client!r} of {name} has no frame, as others have.")
            frame = data if isinstance(data, pd.DataFrame) else data[0]
            labels = _column(frame, label) if frame is data else np.asarray(data[1]).reshape(-1)
            if len(labels) != len(frame):
                raise InputError(
                    f"Client {client!r} has {len(frame)} rows and {len(labels)} labels."
                )
            own = {label or _LABEL: labels} | ({_CLIENT: client or _POOLED} if has_clients else {})
            own |= {_SPLIT: name} if len(parts) > 1 else {}
            frames.append(frame.rename(columns=str).assign(**own))
    table = pd.concat(frames, ignore_index=True)
    mixed = {name: "str" for name, kind in table.dtypes.items() if kind == np.dtype(object)}
    content = table.astype(mixed).to_parquet(index=False)
    path = folder / f"clients_{hashlib.sha256(content).hexdigest()[:12]}.parquet"
    _write_once(path, lambda draft: draft.write_bytes(content))  # type: ignore[arg-type]
    return str(path.absolute())


@dataclasses.dataclass
class _Reader:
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
            data = data.drop(columns=_column(data, self.label).name), data[self.label]
        elif isinstance(data, Mapping):
            rest = {name: values for name, values in data.items() if name != self.label}
            is_named = isinstance(getattr(self.model, "input", None), Mapping) or len(rest) > 1
            data = rest if is_named else next(iter(rest.values()), None), _column(data, self.label)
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
            return {name: _column(frame, name) for name in inputs}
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
