"""The random keys that a context gives its graphs."""

import secrets
from collections.abc import Callable

import numpy as np


class Keys:
    """Without a seed, ops that have none of their own draw unpredictably."""

    def __init__(self, seed: int | None = None):
        self._entropy = secrets.randbits(62) if seed is None else seed
        self._calls = 0

    def fresh(self) -> Callable[[int], np.ndarray]:
        """A key for each client's position, unlike any that came before."""
        self._calls += 1
        call = self._calls << 16
        return lambda position: np.array([call, position, self._entropy], np.int64)
