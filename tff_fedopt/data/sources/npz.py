"""NumPy archives with `x`, `y` and perhaps `client`; each may have a suffix such as `_test`."""

import zipfile
from pathlib import Path

import numpy as np

from tff_fedopt.data import examples
from tff_fedopt.data.holdout import TRAIN
from tff_fedopt.errors import InputError

_SUFFIXES = {"": TRAIN} | {f"_{name}": split for name, split in examples.SPLIT_NAMES.items()}


def read(path: Path) -> examples.Examples:
    try:
        with zipfile.ZipFile(path) as archive:
            examples.check_size(sum(entry.file_size for entry in archive.infolist()), path)
        with np.load(path) as stored:
            arrays = {name.lower(): stored[name] for name in stored}
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays: {error}") from None
    names, parts = list(arrays), []
    for suffix, split in _SUFFIXES.items():
        if f"x{suffix}" in arrays and f"y{suffix}" in arrays:
            x, y, clients = (arrays.pop(f"{name}{suffix}", None) for name in ("x", "y", "client"))
            parts.append((split, examples.checked(x, y, clients, f"{path}, x{suffix}")))
    if arrays or not parts:
        raise InputError(
            f"{path} has arrays {', '.join(names)}. It needs x and y, may have client, and may "
            "have those with _train, _validation or _test after the name."
        )
    return examples.joined(parts, str(path))
