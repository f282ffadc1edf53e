"""The flag file that repeats a run, and the versions that it ran on."""

import contextlib
import functools
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import aggregation, flags, optimization, resolve, training
from tff_fedopt.support import files
from tff_fedopt.support.options import Settings

_FLAGS = "repeat.flags"
_PACKAGES = """tff-fedopt tensorflow tensorflow-federated keras tf-keras keras-hub jax jaxlib numpy
    numba pandas scikit-learn dp-accounting"""
_GROUPS = optimization.OPTIONS, aggregation.OPTIONS, training.COHORT_OPTIONS, training.RUN_OPTIONS
_ONLY_IF_GIVEN = {"server_optimizer", "clients_per_round", "backend"}  # a run fits these itself
_OF_THIS_PLACE = {"root_output_dir", "threads", "scheduler", "workers"}
_OWN_SERVER = "server_optimizer", "own"  # which no flag can say


def write(folder: Path, settings: Settings, **changes: Any) -> None:
    """The algorithm's presets are written out too, since a later release may have others."""
    names = {option.name for group in _GROUPS for option in group} - _ONLY_IF_GIVEN
    names = (names | settings.given.keys() | {"task"}) - _OF_THIS_PLACE
    values = {**settings, **changes, "experiment_name": f"{settings.experiment_name[:150]}_again"}
    given = {name: value for name, value in values.items() if name in names and value is not None}
    for name, text in (
        (_FLAGS, flags.as_file(resolve.anchored(given))),
        ("versions.txt", _versions()),
    ):
        with files.replacing(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


def read(folder: Path) -> dict[str, Any]:
    """The settings that repeat the run in `folder`, without its name."""
    if (folder / _FLAGS).is_file():
        given = flags.parse_only_flags(resolve.OPTIONS.values(), [f"--flagfile={folder / _FLAGS}"])
    elif (folder / "summary.json").is_file():  # of format 1
        stored = json.loads((folder / "summary.json").read_text())["settings"]
        usual = resolve.resolve({"task": stored["task"]})
        given = {n: v for n, v in stored.items() if n == "task" or v != usual.get(n)}
    else:
        raise InputError(f"{folder} is not the results folder of a run, such as runs/results/NAME.")
    left_out = {*_OF_THIS_PLACE, "experiment_name", "own_code"}
    return {n: v for n, v in given.items() if n not in left_out and (n, v) != _OWN_SERVER}


@functools.cache
def _versions() -> str:
    lines = [f"# Python {platform.python_version()}\n"]
    for name in _PACKAGES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            lines.append(f"{name}=={importlib.metadata.version(name)}\n")
    return "".join(lines)
