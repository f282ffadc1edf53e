"""Tensors that are zero but for some rows: `scatter_nd`'s results, before they are written out."""

from typing import Any, NamedTuple

import tensorflow as tf

_LARGE = 2_000_000
_AT_LEAST = "more rows would do"


class SparseRows(NamedTuple):
    indices: Any
    """Of shape [rows, 1], without repeats."""
    rows: Any


def is_large(matrix: Any) -> bool:
    """Whether an array, or a spec, is of the kind that repays compiled loops over its rows."""
    shape = tf.TensorShape(matrix.shape)
    return matrix.dtype == "float32" and shape.rank == 2 and (shape.num_elements() or 0) >= _LARGE


def below(limit: Any, indices: tf.Tensor) -> tf.Tensor:
    """As int32, for an op that checks none itself. This fails on an index out of range."""
    return tf.gather(tf.range(limit), indices)


def at_least(marks: tf.Tensor) -> tf.Tensor:
    """The indices of the marked rows; or of all, on a backend that gains nothing from fewer."""
    return tf.where(tf.raw_ops.PreventGradient(input=marks, message=_AT_LEAST))


def is_lower_bound(node: tf.compat.v1.NodeDef) -> bool:
    """Whether the node passes on the marks of `at_least`."""
    return node.op == "PreventGradient" and node.attr["message"].s == _AT_LEAST.encode()


def of(tensor: Any) -> SparseRows | None:
    if not (isinstance(tensor, tf.Tensor) and tensor.op.type == "ScatterNd"):
        return None
    indices, rows, _ = tensor.op.inputs
    distinct_rows = indices.op.type == "Where" and indices.shape[1] == 1
    return SparseRows(indices, rows) if distinct_rows else None


def scaled(tensor: Any, factor: Any) -> tf.Tensor | None:
    """`tensor * factor` by its rows alone, if it has such rows and `factor` is one number."""
    sparse = of(tensor)
    if sparse is None or factor.shape.rank != 0:
        return None
    return tf.scatter_nd(sparse.indices, sparse.rows * factor, tensor.op.inputs[2])
