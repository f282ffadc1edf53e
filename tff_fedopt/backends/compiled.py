"""Keeps what was made from a computation for as long as the computation lives."""

import weakref
from collections.abc import Callable
from typing import Any


class ByComputation[Made]:
    """Keyed by identity, since hashing a computation serialises it. An array serves too."""

    def __init__(self, make: Callable[[Any], Made]):
        self._make = make
        self._made: dict[int, tuple[Any, Made]] = {}

    def __getitem__(self, computation: Any) -> Made:
        key = id(computation)
        if key not in self._made:
            watch = weakref.ref(computation, lambda _: self._made.pop(key, None))
            self._made[key] = watch, self._make(computation)
        return self._made[key][1]
