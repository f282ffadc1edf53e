"""One client's batches, as row numbers into arrays."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tree

from tff_fedopt.errors import InputError

MAX_ROWS = 10**8


@dataclasses.dataclass(frozen=True, eq=False)
class Batches:
    """A sequence that our backends take wherever TFF takes a `tf.data.Dataset`, and read faster.

    Attributes:
      arrays: a structure of arrays with one row an example, such as `(x, y)`.
      rows: the rows of all batches, end to end.
      bounds: batch `i` is `rows[bounds[i]:bounds[i + 1]]`.
      origin: if given, a cluster's worker calls this for the `arrays`, which are then not sent.

    Example:
      >>> [len(x) for x, y in tff_fedopt.Batches.of(clients["a"], batch_size=3)]
      [3, 1]
    """

    arrays: Any
    rows: np.ndarray
    bounds: np.ndarray
    origin: Callable[[], Any] | None = None

    @classmethod
    def of(
        cls,
        arrays: Any,
        batch_size: int,
        *,
        epochs: int = 1,
        shuffle: np.random.Generator | None = None,
    ) -> "Batches":
        """Every row once an epoch; the last batch of an epoch may be short.

        Args:
          arrays: such as `(x, y)`.
          batch_size: the most rows in a batch.
          epochs: passes over the rows.
          shuffle: draws each epoch's order; without it, rows keep theirs.
        """
        sizes = {len(array) for array in tree.flatten(arrays)}
        if len(sizes) != 1 or batch_size < 1:
            raise InputError(
                f"Batches need arrays of one length and a positive batch size, but got lengths "
                f"{sorted(sizes)} and batch size {batch_size}."
            )
        (size,) = sizes
        _check_rows(size, epochs)
        order = np.arange if shuffle is None else shuffle.permutation
        rows = np.concatenate([order(size) for _ in range(epochs)])
        starts = np.add.outer(np.arange(epochs) * size, np.arange(0, size, batch_size))
        return cls(arrays, rows, np.append(starts, len(rows)))

    @property
    def element_spec(self) -> Any:
        """As on a `tf.data.Dataset`: the `input_spec` of a model for these batches."""
        import tensorflow as tf

        def spec(array: np.ndarray) -> tf.TensorSpec:
            return tf.TensorSpec((None, *array.shape[1:]), tf.as_dtype(array.dtype))

        return tree.map_structure(spec, self.arrays)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Any]:
        for rows in np.split(self.rows, self.bounds[1:])[:-1]:
            yield tree.map_structure(lambda array, rows=rows: array[rows], self.arrays)

    def repeat(self, count: int) -> "Batches":
        _check_rows(len(self.rows), count)
        starts = np.add.outer(np.arange(count) * len(self.rows), self.bounds[:-1])
        rows = np.tile(self.rows, count)
        return Batches(self.arrays, rows, np.append(starts, len(rows)), self.origin)

    def take(self, count: int) -> "Batches":
        bounds = self.bounds[: count + 1]
        return Batches(self.arrays, self.rows[: bounds[-1]], bounds, self.origin)


def _check_rows(size: int, epochs: int) -> None:
    if max(size, 1) * epochs > MAX_ROWS:
        raise InputError(
            f"{epochs:,} epochs of {size:,} examples is beyond the limit of {MAX_ROWS:,} examples "
            "for one client in one round."
        )
