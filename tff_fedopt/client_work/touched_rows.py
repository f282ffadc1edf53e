"""Updates of weights, such as an embedding, of which a client's steps change only some rows."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import sparse_rows
from tff_fedopt.support.tensors import Tensors

type Marks = dict[str, tf.Tensor]
"""By the position of such a weight, whether each of its rows has had a gradient."""


def unmarked(specs: Sequence[tf.TensorSpec], positions: Sequence[int]) -> Marks:
    return {str(index): tf.zeros(specs[index].shape[0], tf.bool) for index in positions}


def marked(marks: Marks, gradients: Sequence[Any]) -> Marks:
    rows = {index: gradients[int(index)].indices for index in marks}
    return {
        index: tf.tensor_scatter_nd_update(
            mark, rows[index][:, None], tf.ones_like(rows[index], tf.bool)
        )
        for index, mark in marks.items()
    }


class TouchedRows:
    def __init__(self, marks: Marks):
        self._indices = {int(index): sparse_rows.at_least(mark) for index, mark in marks.items()}
        self._rows = {index: indices[:, 0] for index, indices in self._indices.items()}
        self._lengths = {int(index): mark.shape[0] for index, mark in marks.items()}

    def taken(self, weights: Tensors) -> Tensors:
        """Each marked weight's touched rows, and the other weights whole."""
        return [
            tf.gather(weight, self._rows[index]) if index in self._rows else weight
            for index, weight in enumerate(weights)
        ]

    def summed(self, gradients: Sequence[Any]) -> Tensors:
        """As `taken` of the gradients, which are never written out."""

        def at_rows(index: int, gradient: tf.IndexedSlices) -> tf.Tensor:
            count = tf.size(self._rows[index])
            places = tf.scatter_nd(self._indices[index], tf.range(count), [self._lengths[index]])
            return tf.math.unsorted_segment_sum(
                gradient.values, tf.gather(places, gradient.indices), count
            )

        return [
            at_rows(index, gradient) if index in self._rows else tf.convert_to_tensor(gradient)
            for index, gradient in enumerate(gradients)
        ]

    def as_slices(self, taken: Tensors) -> list[Any]:
        return [
            tf.IndexedSlices(rows, self._rows[index]) if index in self._rows else rows
            for index, rows in enumerate(taken)
        ]

    def spread(self, taken: Tensors, specs: Sequence[tf.TensorSpec]) -> Tensors:
        """Back at their indices among zeros, which a backend need not write out."""
        return [
            tf.scatter_nd(self._indices[index], rows, specs[index].shape.as_list())
            if index in self._indices
            else rows
            for index, rows in enumerate(taken)
        ]
