"""NumPy archives with `x`, `y` and perhaps `client`; each may have a suffix such as `_test`."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tree

from tff_fedopt.data import examples
from tff_fedopt.data.holdout import TRAIN
from tff_fedopt.errors import InputError

COLUMNS = "columns"
"""The names of the columns of x, if it was a frame, so that later frames take their order."""
_SUFFIXES = {"": TRAIN} | {f"_{name}": split for name, split in examples.SPLIT_NAMES.items()}


def read(path: Path, *, as_given: bool = False) -> examples.Examples:
    try:
        with zipfile.ZipFile(path) as archive:
            examples.check_size(sum(entry.file_size for entry in archive.infolist()), path)
        with np.load(path) as stored:
            arrays = _nested(dict(stored))
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays: {error}") from None
    names, parts = list(arrays), []
    arrays.pop(COLUMNS, None)
    for suffix, split in _SUFFIXES.items():
        if f"x{suffix}" in arrays and f"y{suffix}" in arrays:
            x, y, clients = (arrays.pop(f"{name}{suffix}", None) for name in ("x", "y", "client"))
            parts.append(
                (split, examples.checked(x, y, clients, f"{path}, x{suffix}", as_given=as_given))
            )
    if arrays or not parts:
        raise InputError(
            f"{path} has arrays {', '.join(names)}. It needs x and y, may have client, and may "
            "have those with _train, _validation or _test after the name."
        )
    return examples.joined(parts, str(path))


def _nested(stored: dict[str, np.ndarray]) -> dict[str, Any]:
    """`x.age` and `x.ward` are a mapping, and `x.0` and `x.1` a tuple."""
    groups: dict[str, dict[str, np.ndarray]] = {}
    for name, array in stored.items():
        group, _, member = name.partition(".")
        groups.setdefault(group.lower(), {})[member] = array
    nested: dict[str, Any] = {}
    for name, members in groups.items():
        places = list(map(str, range(len(members))))
        is_tuple = members.keys() == set(places)
        nested[name] = tuple(map(members.get, places)) if is_tuple else members.get("", members)
    return nested


def columns_of(path: Path) -> list[str] | None:
    if path.suffix != ".npz" or not path.is_file():
        return None
    with np.load(path) as stored:
        return stored[COLUMNS].tolist() if COLUMNS in stored else None


def flattened(name: str, arrays: Any) -> dict[str, np.ndarray]:
    """What `read` takes for those arrays."""
    return {".".join(map(str, (name, *path))): a for path, a in tree.flatten_with_path(arrays)}
