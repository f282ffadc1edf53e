"""How a setting is declared."""

import csv
import dataclasses
import functools
import io
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import checks

type Check = Callable[..., None]
counting: Check = functools.partial(checks.at_least, 1)


def plain(value: Any) -> Any:
    """Python's own value for an array library's scalar."""
    return value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value


@dataclasses.dataclass(frozen=True)
class When:
    """Holds if the setting `name` is one of `values`, or has one among its `+`-joined parts."""

    name: str
    values: tuple[str, ...]

    def holds(self, settings: Mapping[str, Any]) -> bool:
        return not set(str(settings.get(self.name)).split("+")).isdisjoint(self.values)

    def __str__(self) -> str:
        return f"--{self.name}={'|'.join(self.values)}"


def when(name: str, *values: str) -> When:
    return When(name, values)


@dataclasses.dataclass(frozen=True)
class Option:
    """One setting, which is also a flag.

    Attributes:
      kind: `int`, `float`, `bool`, `str`, or the strings to choose from.
      check: one of `checks`.
      needs: what must be selected for the setting to mean anything.
      decides_result: if not, it may change when a run is resumed.
      named_at_default: if not, the default is no part of a trial's name, so that the trials of a
        study from before this option keep theirs.
    """

    name: str
    kind: type | tuple[str, ...]
    default: Any
    help: str
    check: Check | None = None
    needs: When | None = None
    decides_result: bool = True
    named_at_default: bool = True

    def read(self, value: Any) -> Any:
        """A Python value as the flag would give it, checked."""
        value = plain(value)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif self.kind is str and isinstance(value, list | tuple | range):
            line = io.StringIO()
            csv.writer(line, lineterminator="").writerow(value)
            value = line.getvalue()
        elif is_number and (self.kind in (float, str) or isinstance(self.kind, tuple)):
            value = float(value) if self.kind is float else str(value)
        self.validate(value)
        if not (value is None or isinstance(self.kind, tuple) or isinstance(value, self.kind)):
            raise InputError(f"--{self.name} must be of type {self.kind.__name__}, not {value!r}.")
        return value

    def validate(self, value: Any) -> None:
        flag = {f"--{self.name}": value}
        if value is not None and isinstance(self.kind, tuple):
            checks.one_of(self.kind, **flag)
        if value is not None and self.check:
            self.check(**flag)


def only(condition: When, *options: Option) -> list[Option]:
    return [dataclasses.replace(option, needs=option.needs or condition) for option in options]


def operational(*options: Option) -> list[Option]:
    return [dataclasses.replace(option, decides_result=False) for option in options]


def added_later(*options: Option) -> list[Option]:
    return [dataclasses.replace(option, named_at_default=False) for option in options]


class Settings(Mapping[str, Any]):
    """The value of each selected option, as `settings.name`; `given` holds the user's own."""

    def __init__(self, values: Mapping[str, Any], given: Mapping[str, Any]):
        self._values, self.given = dict(values), dict(given)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"The setting {name} is not selected.")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def group(self, prefix: str) -> dict[str, Any]:
        """The settings that start with `prefix`, without it."""
        return {k.removeprefix(prefix): v for k, v in self.items() if k.startswith(prefix)}
