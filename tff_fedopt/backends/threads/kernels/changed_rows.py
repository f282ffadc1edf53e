"""A large matrix of which a loop changes some rows, held as the original and those changes.

So a client neither copies an embedding nor reads it again to find its update. The loops over rows
are compiled: TensorFlow's own ops would write out a row for each entry of a sparse matrix.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedopt.graphs.sparse_rows import below
from tff_fedopt.support.internals import numba_cache
from tff_fedopt.support.internals.c_api import array, op, own_zeros
from tff_fedopt.support.internals.of_tensorflow import IN_PLACE


class ChangedRows(NamedTuple):
    """Row `r` is now `original[r] - changes[slots[r]]`, where `changes[0]` is zero.

    The last of `slots` counts the rows of `changes` in use. Both are written in place.
    """

    original: tf.Tensor
    changes: tf.Tensor
    slots: tf.Tensor

    @classmethod
    def of(cls, original: tf.Tensor) -> ChangedRows:
        height, width = original.shape
        unset = tf.raw_ops.Empty(shape=[height + 1, width], dtype=tf.float32)
        changes = IN_PLACE["TensorScatterUpdate"](x=unset, i=[0], v=tf.zeros([1, width]))
        return cls(original, changes, own_zeros([height + 1], tf.int32))

    def changes_of(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.changes, tf.gather(self.slots, self._checked(rows)))

    def gather(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.original, rows) - self.changes_of(rows)

    def product(self, indices: tf.Tensor, factors: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        """The sparse matrix of `factors` at `indices`, times this one."""
        height, (targets, rows) = tf.cast(shape[0], tf.int32), tf.unstack(indices, 2, axis=1)
        total = own_zeros([height, self.original.shape[1]], tf.float32)
        return _add_product(total, *self, *self._entries(rows, targets, height, factors))[0]

    def minus(self, rows: tf.Tensor, values: tf.Tensor, picks: Any, factors: Any) -> ChangedRows:
        """With `factors[i] * values[picks[i]]` taken from row `rows[i]`, for each `i`."""
        values = tf.ensure_shape(values, [None, self.original.shape[1]])
        entries = self._entries(rows, picks, tf.shape(values)[0], factors)
        return ChangedRows(self.original, *_add_changes(*self[1:], values, *entries)[:2])

    def _entries(self, rows: tf.Tensor, others: Any, limit: tf.Tensor, factors: Any) -> list[Any]:
        alike = [tf.broadcast_to(t, tf.shape(rows)) for t in (below(limit, others), factors)]
        return [self._checked(rows), *alike]

    def _checked(self, rows: tf.Tensor) -> tf.Tensor:
        return below(self.original.shape[0], rows)


@op
def _add_product(_: Any, given: Any) -> None:
    total, original = array(given, 0, np.float32), array(given, 1, np.float32)
    changes, slots = array(given, 2, np.float32), array(given, 3, np.int32)
    rows, targets = array(given, 4, np.int32), array(given, 5, np.int32)
    factors, width = array(given, 6, np.float32), len(changes) // len(slots)
    for entry, row in enumerate(rows):
        target, factor = total[targets[entry] * width :], factors[entry]
        before, change = original[row * width :], changes[slots[row] * width :]
        for column in range(width):
            target[column] += factor * (before[column] - change[column])


@op
def _add_changes(_: Any, given: Any) -> None:
    changes, slots = array(given, 0, np.float32), array(given, 1, np.int32)
    values, rows = array(given, 2, np.float32), array(given, 3, np.int32)
    picks, factors = array(given, 4, np.int32), array(given, 5, np.float32)
    width = len(changes) // len(slots)
    for entry, row in enumerate(rows):
        value, factor = values[picks[entry] * width :], factors[entry]
        if slots[row]:
            change = changes[slots[row] * width :]
            for column in range(width):
                change[column] += factor * value[column]
        else:
            slots[row] = slots[-1] = slots[-1] + 1
            change = changes[slots[row] * width :]
            for column in range(width):
                change[column] = factor * value[column]


@functools.partial(numba_cache.njit, nogil=True)
def add_rows(total: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> None:
    """`total[indices] += rows`, for which NumPy copies the rows out and back."""
    if rows.shape != (len(indices), total.shape[1]) or (indices >= len(total)).any():
        raise IndexError("A scatter's rows do not fit the tensor that it makes.")
    for index, place in enumerate(indices):
        target, row = total[place], rows[index]
        for column in range(len(row)):
            target[column] += row[column]
