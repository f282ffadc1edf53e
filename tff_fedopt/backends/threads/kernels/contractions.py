"""`einsum` of two tensors, read where they lie. TensorFlow would transpose them first."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import as_strided

from tff_fedopt.backends.threads.kernels import gathered
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import helper

_BATCH, _ROW, _COLUMN, _SUMMED = range(4)
_LEFT, _RIGHT, _RESULT = range(3)


def contract(left_labels: str, right_labels: str, labels: str, left: Any, right: Any) -> tf.Tensor:
    """No label may repeat, and only one operand may have the result's last."""
    if labels[-1] in left_labels:
        return contract(right_labels, left_labels, labels, right, left)
    roles = dict.fromkeys(labels, _BATCH)
    # Only neighbours in the result make one side of a matrix. Any others are looped over.
    backwards = list(reversed(labels))
    columns = itertools.takewhile(lambda label: label not in left_labels, backwards)
    beyond = itertools.dropwhile(lambda label: label in right_labels, backwards)
    rows = itertools.takewhile(lambda label: label not in right_labels, beyond)
    roles |= dict.fromkeys(columns, _COLUMN) | dict.fromkeys(rows, _ROW)
    roles |= {label: _SUMMED for label in left_labels + right_labels if label not in labels}
    axes = [[left_labels.find(c), right_labels.find(c), role] for c, role in roles.items()]
    sizes = [
        *zip(left_labels, left.shape, strict=True),
        *zip(right_labels, right.shape, strict=True),
    ]
    shape = [[size for label, size in sizes if label == wanted] for wanted in labels]
    return _contract(
        tf.constant(axes, tf.int64),
        left,
        right,
        c_api.reason("Matrix size-incompatible: the shapes in a product do not fit."),
        results=[[found[0] if len(found) == 1 else None for found in shape]],
    )[0]


@helper
def _offsets(axes: Any, sizes: Any, strides: Any, role: int) -> np.ndarray:
    """Of each index over the labels that have this role, in the operands and in the result."""
    count = 1
    for label in range(len(axes)):
        count *= sizes[label] if axes[label, 2] == role else 1
    offsets, done = np.zeros((3, count), np.int64), 1
    for label in range(len(axes) - 1, -1, -1):
        if count and axes[label, 2] == role:
            for tensor in range(3):
                for index in range(done, done * sizes[label]):
                    offsets[tensor, index] = offsets[tensor, index - done] + strides[tensor, label]
            done *= sizes[label]
    return offsets


@c_api.op
def _contract(_: Any, given: Any) -> None:
    axes, rank = c_api.matrix(given, 0, np.int64), 0
    sizes, strides = np.ones(len(axes), np.int64), np.zeros((3, len(axes)), np.int64)
    for tensor in (_LEFT, _RIGHT):
        shape = c_api.shape(given, 1 + tensor)
        for label in range(len(axes)):
            axis = axes[label, tensor]
            if axis >= 0 and shape[axis] != 1:
                if sizes[label] not in (1, shape[axis]):
                    return c_api.refuse(given, 3)
                sizes[label], strides[tensor, label] = shape[axis], shape[axis + 1 :].prod()
    for label in range(len(axes)):
        rank += axes[label, 2] != _SUMMED
    for label in range(rank):
        strides[_RESULT, label] = sizes[label + 1 : rank].prod()
    flat = c_api.result(given, 0, sizes[:rank])
    if not len(flat):
        return None
    left, right = c_api.flat(given, 1, np.float32), c_api.flat(given, 2, np.float32)
    batches, rows = _offsets(axes, sizes, strides, _BATCH), _offsets(axes, sizes, strides, _ROW)
    columns, inner = (
        _offsets(axes, sizes, strides, _COLUMN),
        _offsets(axes, sizes, strides, _SUMMED),
    )
    shape_of_one = rows.shape[1], columns.shape[1]
    steps = rows[_RESULT, min(1, rows.shape[1] - 1)] * flat.itemsize, flat.itemsize
    room = gathered.room_for_blocks(inner.shape[1], columns.shape[1])
    zeros = gathered.repeated(np.zeros(columns.shape[1], np.float32))
    for batch in range(batches.shape[1]):
        gathered.multiply(
            as_strided(flat[batches[_RESULT, batch] :], shape_of_one, steps),
            zeros,
            np.float32(1),
            (left[batches[_LEFT, batch] :], rows[_LEFT], inner[_LEFT]),
            (right[batches[_RIGHT, batch] :], inner[_RIGHT], columns[_RIGHT]),
            room,
        )
