"""The values that settings are to take, and the points that they span."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support import seeds

MAX_POINTS = 10_000
_VARIABLE = ("data_path", "total_rounds")
type Point = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Axis:
    """The values of one setting; if `is_range`, the two ends of a log-uniform range."""

    name: str
    values: Sequence[Any]
    is_range: bool = False

    @classmethod
    def of(cls, name: str, listed: str | Iterable[Any]) -> Axis:
        """From values, or from the text `A,B,C` or `LOW..HIGH`."""
        option = resolve.OPTIONS.get(name)
        if name in ("seed", "task") or (
            option and not option.decides_result and name not in _VARIABLE
        ):
            raise InputError(f"--vary cannot take {name}.{' Use --seeds.' * (name == 'seed')}")
        is_range = False
        if isinstance(listed, str):
            is_range = ".." in listed and "," not in listed and "/" not in listed
            texts = [part.strip() for part in listed.split(".." if is_range else ",") if part]
            parsed = (
                flags.parse_only_flags(resolve.OPTIONS.values(), [f"--{name}={t}"]) for t in texts
            )
            listed = [given[name] for given in parsed]
        values: list[Any] = [resolve.read({name: value}).get(name) for value in listed]
        if not values:
            raise InputError(f"--vary takes NAME=A,B,C or NAME=LOW..HIGH, but got only {name!r}.")
        numeric = all(isinstance(value, int | float) for value in values)
        if is_range and not (numeric and len(values) == 2 and 0 < values[0] < values[1]):
            raise InputError(
                f"A range must go from a positive number to a larger one, unlike {values}."
            )
        return cls(name, list(dict.fromkeys(values)), is_range)

    def draw(self, rng: np.random.Generator) -> Any:
        if not self.is_range:
            return self.values[int(rng.integers(len(self.values)))]
        value = math.exp(rng.uniform(*np.log(self.values)))
        return round(value) if isinstance(self.values[0], int) else float(f"{value:.3g}")

    def has_on_edge(self, value: Any) -> bool:
        if len(self.values) < 2 or isinstance(value, str | bool):
            return False
        if not self.is_range:
            return value in (min(self.values), max(self.values))
        low, high = np.log(self.values)
        return not 0.1 < (math.log(value) - low) / (high - low) < 0.9


def read(vary: Mapping[str, Any] | Sequence[str] | str | None) -> list[Axis]:
    """From values by name, or from texts such as `NAME=A,B`."""
    if isinstance(vary, Mapping):
        return [Axis.of(name, listed) for name, listed in vary.items()]
    texts = [vary] if isinstance(vary, str) else vary or ()
    found = [Axis.of(*text.removeprefix("--").partition("=")[::2]) for text in texts]
    if len({axis.name for axis in found}) < len(found):
        raise InputError("--vary names a setting twice.")
    return found


def points(axes: Sequence[Axis], random_points: int | None = None) -> list[Point]:
    """The grid, or that many draws. Asking for more draws keeps the earlier ones."""
    names = [axis.name for axis in axes]
    count = random_points or math.prod(len(axis.values) for axis in axes)
    if count > MAX_POINTS:
        raise InputError(f"That is {count:,} points, and the limit is {MAX_POINTS:,}.")
    if random_points:
        rng = seeds.generator(0, "search")
        rows = [tuple(axis.draw(rng) for axis in axes) for _ in range(count)]
    elif any(axis.is_range for axis in axes):
        raise InputError(
            "A range in --vary needs a sweep with --random_points, and a setting that has a best."
        )
    else:
        rows = list(itertools.product(*(axis.values for axis in axes)))
    return [dict(zip(names, row, strict=True)) for row in dict.fromkeys(rows)]


def edges(axes: Sequence[Axis], point: Mapping[str, Any]) -> list[str]:
    return [axis.name for axis in axes if axis.has_on_edge(point[axis.name])]
