"""LEAF's JSON: one file, a folder of them, or a folder with `train` and `test` inside."""

import json
import lzma
from pathlib import Path

import numpy as np

from tff_fedopt.data import examples, folders
from tff_fedopt.data.holdout import TRAIN
from tff_fedopt.errors import InputError


def read(path: Path) -> examples.Examples:
    found = [path]
    if path.is_dir():
        found = [f for f in folders.files_under(path) if f.name.endswith((".json", ".json.xz"))]
    examples.check_size(sum(file.stat().st_size for file in found), path)
    parts = []
    for file in found:
        folder = file.parent.name.lower() if path not in (file, file.parent) else ""
        parts += [(examples.SPLIT_NAMES.get(folder, TRAIN), client) for client in _clients(file)]
    if not parts:
        raise InputError(f"{path} has no LEAF .json file with examples.")
    return examples.joined(parts, str(path))


def _clients(file: Path) -> list[examples.Examples]:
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
            arrays = np.array(x), np.array(y)
        except ValueError:
            raise InputError(f"{source}: the examples differ in length.") from None
        if x or y:
            clients.append(examples.checked(*arrays, np.full(len(y), user), source))
    return clients
