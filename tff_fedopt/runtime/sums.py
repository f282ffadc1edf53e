"""Running sums over a cohort, kept in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tff_fedopt.graphs import sparse_rows

_FEWEST_BYTES_TO_ALIGN = 1 << 17
_ALIGNMENT = 64


class Sums:
    def __init__(self, initial: Iterable[Any]):
        self._totals = [_aligned_copy(np.asarray(value)) for value in initial]

    def add(self, terms: Iterable[Any]) -> None:
        with np.errstate(all="ignore"):
            for total, term in zip(self._totals, terms, strict=True):
                if isinstance(term, sparse_rows.SparseRows):
                    _add_rows(total, term.places[:, 0], term.rows)
                else:
                    total += term

    def result(self) -> list[Any]:
        return [total[()] for total in self._totals]


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    """TensorFlow copies whatever it is fed that does not start on a cache line."""
    if array.nbytes < _FEWEST_BYTES_TO_ALIGN:
        return array.copy()
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy: np.ndarray = np.ndarray(
        array.shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT
    )
    copy[...] = array
    return copy


def _add_rows(total: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    if sparse_rows.is_large(total):
        from tff_fedopt.runtime.native.changed_rows import add_rows

        add_rows(total, places, rows)
    else:
        total[places] += rows
