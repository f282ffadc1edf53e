"""The points that a sweep tries."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import seeds

MAX_POINTS = 10_000
type Point = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Axis:
    """The values of one setting; if `is_range`, the two ends of a log-uniform range."""

    name: str
    values: Sequence[Any]
    is_range: bool = False

    @classmethod
    def parse(cls, text: str, read: Callable[[str, str], Any]) -> Axis:
        """`NAME=A,B,C` or `NAME=LOW..HIGH`; `read(name, text)` gives one value."""
        name, _, listed = text.removeprefix("--").partition("=")
        if not listed:
            raise InputError(f"--vary takes NAME=A,B,C or NAME=LOW..HIGH, but got {text!r}.")
        is_range = ".." in listed and "," not in listed and "/" not in listed
        values = [read(name, part.strip()) for part in listed.split(".." if is_range else ",")]
        numeric = all(isinstance(value, int | float) for value in values)
        if is_range and not (numeric and len(values) == 2 and 0 < values[0] < values[1]):
            raise InputError(f"A range must go from a positive number to a larger one: {text}.")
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


def points(axes: Sequence[Axis], random_points: int | None) -> list[Point]:
    """The grid, or that many draws. Asking for more draws keeps the earlier ones."""
    names = [axis.name for axis in axes]
    if len(set(names)) < len(names):
        raise InputError("--vary names a setting twice.")
    count = random_points or math.prod(len(axis.values) for axis in axes)
    if count > MAX_POINTS:
        raise InputError(f"That is {count:,} points, and the limit is {MAX_POINTS:,}.")
    if random_points:
        rng = seeds.generator(0, "search")
        rows = [tuple(axis.draw(rng) for axis in axes) for _ in range(count)]
    elif any(axis.is_range for axis in axes):
        raise InputError("A range in --vary needs --random_points.")
    else:
        rows = list(itertools.product(*(axis.values for axis in axes)))
    return [dict(zip(names, row, strict=True)) for row in dict.fromkeys(rows)]


def edges(axes: Sequence[Axis], point: Mapping[str, Any]) -> list[str]:
    return [axis.name for axis in axes if axis.has_on_edge(point[axis.name])]
