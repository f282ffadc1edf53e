"""Products with a large matrix of weights, which is read once, where it lies."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels import gathered, tiles
from tff_fedopt.backends.threads.kernels.tiles import COLUMNS, ROWS
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import helper

_SHORT, _TALL = 48, 240  # rows of the result that are finished together: of weights, or of a batch
_THINNEST, _THICKEST = 32, 128  # rows of `right` in a block, which stays in a core's first cache
_WORTH_PACKING = 64  # rows of a batch
_SLAB_BYTES = 256_000  # two fit in its second


def multiply_add(
    left: tf.Tensor,
    right: tf.Tensor,
    base: tf.Tensor | None = None,
    scale: tf.Tensor | float = 1.0,
    *,
    transposes: tuple[bool, bool] = (False, False),
    subtract: bool = False,
) -> tf.Tensor:
    """`base + scale * (left @ right)`, or minus. `base` is a row, or a whole matrix."""
    shape = left.shape[int(transposes[0])], right.shape[1 - transposes[1]]
    if base is None:  # in a loop's gradient, widths are often unknown
        base = tf.zeros([shape[1] or tf.shape(right)[1 - transposes[1]]])
    return _product(
        base,
        left,
        right,
        tf.convert_to_tensor(scale),
        tf.constant([*transposes, subtract]),
        c_api.reason("Matrix size-incompatible: the shapes in a product do not fit."),
        results=[shape],
    )[0]


@helper
def _multiply_add(
    result: Any, base: Any, scale: Any, left: Any, right: Any, is_transposed: bool
) -> None:
    (rows, columns), depth = result.shape, left.shape[1]
    buffer = tiles.buffer(_THICKEST * is_transposed)
    flat, starts = right.reshape(-1), gathered.table(columns * is_transposed, depth)
    makes_weights = rows > depth
    most_rows = _SHORT if makes_weights else _TALL
    thickness = _THICKEST
    if not (is_transposed or makes_weights):
        thickness = min(max(_SLAB_BYTES // right.strides[0], 2 * rows, _THINNEST), _THICKEST)
    layers, panels = max(-(-depth // thickness), 1), -(-columns // COLUMNS)
    for top in range(0, rows, most_rows):
        height = min(most_rows, rows - top)
        count = -(-height // ROWS)
        least, taller = divmod(height, count)
        # The weights are taken in slabs. The next is fetched evenly over the steps of this one.
        if makes_weights:
            size = slab = height * base.strides[0]
            ahead = np.int64(base[top:].ctypes.data) + slab
        else:
            size, slab = right.nbytes, (COLUMNS if is_transposed else thickness) * right.strides[0]
            ahead = np.int64(right.ctypes.data) + slab
        pace = size // max(count * panels * depth, 1) + 1
        for block in range(layers * panels):
            panel, layer = divmod(block, layers) if is_transposed else divmod(block, panels)[::-1]
            inner = slice(layer * thickness, (layer + 1) * thickness)
            across = slice(panel * COLUMNS, (panel + 1) * COLUMNS)
            so_far, factors = result[:, across] if layer else base[:, across], left[:, inner]
            if is_transposed:
                tiles.transpose(buffer, flat[inner.start :], starts[across], factors.shape[1])
            terms = buffer[:, :] if is_transposed else right[inner, across]
            start = top
            for tile in range(count):
                stop = start + least + (tile < taller)
                total = result[start:stop, across]
                tiles.multiply_add(
                    total, so_far[start:], scale, factors[start:], terms, ahead, pace
                )
                start, ahead = stop, ahead + pace * factors.shape[1]


@c_api.op
def _product(_: Any, given: Any) -> None:
    base, scale = c_api.matrix(given, 0, np.float32), c_api.matrix(given, 3, np.float32)[0, 0]
    stored, right = c_api.matrix(given, 1, np.float32), c_api.matrix(given, 2, np.float32)
    transpose_left, transpose_right, subtract = c_api.matrix(given, 4, np.bool_)[0]
    left = stored.T if transpose_left else stored
    rows, (depth, columns) = len(left), right.shape[::-1] if transpose_right else right.shape
    if depth != left.shape[1] or base.shape not in ((1, columns), (rows, columns)):
        return c_api.refuse(given, 5)
    flat = c_api.result(given, 0, (rows, columns))
    if len(flat):
        base = base[:, :columns] if len(base) > 1 else gathered.repeated(base[0])
        result, factor = flat.reshape(rows, columns), -scale if subtract else scale
        if min(rows, depth) < _WORTH_PACKING:
            return _multiply_add(result, base, factor, left, right, transpose_right)
        factors = gathered.of(stored, transpose_left), gathered.of(right, transpose_right)
        room = gathered.room_for_blocks(depth, columns)
        gathered.multiply(result[:, :columns], base, factor, factors[0], factors[1], room)
