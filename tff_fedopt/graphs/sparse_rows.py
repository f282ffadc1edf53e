"""Tensors that are zero but for some rows: `scatter_nd`'s results, before they are written out."""

from typing import Any, NamedTuple

import tensorflow as tf


class SparseRows(NamedTuple):
    places: Any
    """Of shape [rows, 1], without repeats."""
    rows: Any


def of(tensor: Any) -> SparseRows | None:
    if not (isinstance(tensor, tf.Tensor) and tensor.op.type == "ScatterNd"):
        return None
    places, rows, _ = tensor.op.inputs
    distinct_rows = places.op.type == "Where" and places.shape[1] == 1
    return SparseRows(places, rows) if distinct_rows else None


def scaled(tensor: Any, factor: Any) -> tf.Tensor | None:
    """`tensor * factor` by its rows alone, if it has such rows and `factor` is one number."""
    sparse = of(tensor)
    if sparse is None or factor.shape.rank != 0:
        return None
    return tf.scatter_nd(sparse.places, sparse.rows * factor, tensor.op.inputs[2])
