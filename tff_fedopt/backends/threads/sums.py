"""Running sums over a cohort, kept in place."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tff_fedopt.graphs import sparse_rows
from tff_fedopt.support import aligned


class Sums:
    def __init__(self, initial: Sequence[Any]):
        self._initial = initial

    @functools.cached_property
    def _totals(self) -> list[np.ndarray]:
        """Made at the first term, while other threads are at work."""
        return [aligned.copy(np.asarray(value)) for value in self._initial]

    def add(self, terms: Iterable[Any]) -> None:
        for total, term in zip(self._totals, terms, strict=True):
            add_to(total, term)

    def result(self) -> list[Any]:
        return [total[()] for total in self._totals]


def add_to(total: np.ndarray, term: Any) -> None:
    with np.errstate(all="ignore"):
        if isinstance(term, sparse_rows.SparseRows):
            _add_rows(total, term.indices[:, 0], term.rows)
        else:
            total += term


def _add_rows(total: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> None:
    if sparse_rows.is_large(total):
        from tff_fedopt.backends.threads.kernels.changed_rows import add_rows

        add_rows(total, indices, rows)
    else:
        total[indices] += rows
