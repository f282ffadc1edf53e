"""Users' own functions, named on the command line as `FILE.py:FUNCTION` or `MODULE:FUNCTION`."""

import ast
import functools
import hashlib
import importlib.util
import pickle
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.support.installation import import_tff

custom_objects: dict[str, dict[str, Any]] = {}
"""By the path of a model that this process saved, the user's code that it needs."""


def is_own(name: str) -> bool:
    return ":" in name and not is_model_file(name)


def is_model_file(name: str) -> bool:
    return name.endswith(".keras")


def packed_objects(model: str | None) -> bytes:
    """That model's `custom_objects`, on their way to a worker. They are never stored."""
    import cloudpickle

    return cloudpickle.dumps({model: custom_objects[model]}) if model in custom_objects else b""


def adopt_objects(packed: bytes) -> None:
    if packed:
        import_tff()
        custom_objects.update(pickle.loads(packed))


def anchored(name: str) -> str:
    """`name` as it reads from any working directory."""
    if is_model_file(name):
        return str(Path(name).expanduser().absolute())
    place, _, function = name.rpartition(":")
    return f"{Path(place).expanduser().absolute()}:{function}" if place.endswith(".py") else name


def function_named(name: str, flag: str) -> Callable[..., Any]:
    if not is_own(name):
        raise InputError(f"{flag}={name} is neither built in nor a FILE.py:FUNCTION.")
    place, _, function = anchored(name).rpartition(":")
    names = _names(place, digest([name]))
    if not callable(names.get(function)):
        raise InputError(f"{flag}: {place} has no function called {function}.")
    return names[function]


def digest(names: Iterable[str]) -> str:
    """Changes with the code in their files, but not with its comments or layout."""
    sources = [_file(name.rpartition(":")[0]) for name in names]
    trees = [ast.dump(ast.parse(file.read_bytes(), file), show_empty=True) for file in sources]
    trees = [tree.replace(", type_params=[]", "") for tree in trees]  # as stored digests have it
    return hashlib.sha256(str(trees).encode()).hexdigest()[:10]


def _file(place: str) -> Path:
    if place.endswith(".py"):
        path = Path(place).expanduser()
    else:
        module = place and importlib.util.find_spec(place)
        path = Path(module.origin or "" if module else "")
    if not path.is_file():
        raise InputError(f"{place!r} is neither an existing .py file nor an installed module.")
    return path


@functools.cache
def _names(place: str, _version: str) -> dict[str, Any]:
    import_tff()
    if place.endswith(".py"):
        return runpy.run_path(place, run_name=Path(place).stem)
    return vars(importlib.import_module(place))
