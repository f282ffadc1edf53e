"""Users' own functions, named on the command line."""

import importlib
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError


def function_named(name: str, flag: str) -> Callable[..., Any]:
    """`FILE.py:FUNCTION`, or `MODULE:FUNCTION` for one that is installed."""
    place, _, function = name.rpartition(":")
    if place.endswith(".py") and Path(place).expanduser().is_file():
        names = runpy.run_path(str(Path(place).expanduser()), run_name=Path(place).stem)
    elif place and not place.endswith(".py"):
        names = vars(importlib.import_module(place))
    else:
        raise InputError(f"{flag}={name} is neither built in nor an existing FILE.py:FUNCTION.")
    if not callable(names.get(function)):
        raise InputError(f"{flag}: {place} has no function called {function}.")
    return names[function]
