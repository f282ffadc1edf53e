"""Arrays, frames and datasets from Python, saved as an `.npz` file or a table."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tree

from tff_fedopt.data import examples
from tff_fedopt.data.clients import digest
from tff_fedopt.data.sources import npz
from tff_fedopt.data.sources.pairs import PairReader, column
from tff_fedopt.errors import InputError
from tff_fedopt.support import files

_CLIENT, _SPLIT, _LABEL = "client of the row", "split of the row", "label of the row"
_POOLED = "all"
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
    reader = PairReader(label, model, given.pop("ignore_columns", ()))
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
    files.write_once(path, lambda draft: np.savez(draft, allow_pickle=False, **arrays))
    return given | {"task": "npz", "data_path": str(path.absolute())}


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
        if column(data, owner).isna().any():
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


def _table(parts: Parts, label: str | None, has_clients: bool, folder: Path) -> str:
    frames = []
    for name, clients in parts.items():
        for client, data in clients.items():
            if not _is_frame(data):
                raise InputError(f"Client {client!r} of {name} has no frame, as others have.")
            frame = data if isinstance(data, pd.DataFrame) else data[0]
            labels = column(frame, label) if frame is data else np.asarray(data[1]).reshape(-1)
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
    files.write_once(path, lambda draft: draft.write_bytes(content))
    return str(path.absolute())
