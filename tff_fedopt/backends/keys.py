"""The random keys that a context gives its graphs."""

import contextlib
import secrets
from collections.abc import Callable, Iterator

import numpy as np


class Keys:
    """Without a seed, ops that have none of their own draw unpredictably."""

    def __init__(self, seed: int | None = None):
        self._entropy = secrets.randbits(62) if seed is None else seed
        self._calls = 0

    @contextlib.contextmanager
    def of_round(self, seed: int | None, round_number: int) -> Iterator[None]:
        """Makes a block's keys a function of its arguments; or, without a seed, unpredictable."""
        outside = self._entropy, self._calls
        self._entropy, self._calls = Keys(seed)._entropy, -round_number << 8
        try:
            yield
        finally:
            self._entropy, self._calls = outside

    def fresh(self) -> Callable[[int], np.ndarray]:
        """A key for each client's position, unlike any that came before."""
        self._calls += 1
        call = self._calls << 16
        return lambda position: np.array([call, position, self._entropy], np.int64)
