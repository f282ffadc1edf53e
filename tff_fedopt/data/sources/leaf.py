"""LEAF's JSON: one file, a folder of them, or a folder with `train` and `test` inside."""

import json
import lzma
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tff_fedopt.data import examples, folders
from tff_fedopt.data.holdout import TRAIN
from tff_fedopt.errors import InputError


def read(path: Path, fields: Sequence[str] = (), *, as_given: bool = False) -> examples.Examples:
    """`fields` number the texts to read, from 1, where an example has several."""
    found = [path]
    if path.is_dir():
        found = [f for f in folders.files_under(path) if f.name.endswith((".json", ".json.xz"))]
    examples.check_size(sum(file.stat().st_size for file in found), path)
    parts = []
    for file in found:
        folder = file.parent.name.lower() if path not in (file, file.parent) else ""
        parts += [
            (examples.SPLIT_NAMES.get(folder, TRAIN), client)
            for client in _clients(file, fields, as_given)
        ]
    if not parts:
        raise InputError(f"{path} has no LEAF .json file with examples.")
    return examples.joined(parts, str(path))


def _clients(file: Path, fields: Sequence[str], as_given: bool) -> list[examples.Examples]:
    try:
        with (lzma.open if file.suffix == ".xz" else open)(file, "rb") as stream:
            users = {
                user: (data["x"], data["y"])
                for user, data in json.load(stream)["user_data"].items()
            }
    except (ValueError, KeyError, TypeError, AttributeError, EOFError, lzma.LZMAError) as error:
        raise InputError(
            f"{file} is not LEAF's JSON, with x and y under user_data: {error!r}"
        ) from None
    clients = []
    for user, (x, y) in users.items():
        source = f"{file}, user {user}"
        try:
            inputs, labels = np.array(x), np.array(y)
        except ValueError:
            raise InputError(f"{source}: the examples differ in length.") from None
        if x or y:
            arrays = _chosen(inputs, fields, source), labels, np.full(len(y), user)
            clients.append(examples.checked(*arrays, source, as_given=as_given))
    return clients


def _chosen(x: np.ndarray, fields: Sequence[str], source: str) -> np.ndarray:
    count = x.shape[1] if x.dtype.kind == "U" and x.ndim == 2 else 0
    if count < 2 and not fields:
        return x
    if not fields or not set(fields) <= set(map(str, range(1, count + 1))):
        raise InputError(
            f"{source}: an example has {count} fields of text, as in {str(x[0].tolist())[:200]}. "
            "--text_columns takes the numbers of those to read, from 1."
        )
    return np.array(list(map(" ".join, x[:, [int(field) - 1 for field in fields]])))
