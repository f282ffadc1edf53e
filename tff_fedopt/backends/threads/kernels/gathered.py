"""Products of matrices that are never written out.

Each is `(data, rows, columns)`, and its item `[i, k]` is `data[rows[i] + columns[k]]`.
"""

from typing import Any

import numpy as np

from tff_fedopt.backends.threads.kernels import tiles
from tff_fedopt.backends.threads.kernels.lanes import load, store
from tff_fedopt.backends.threads.kernels.tiles import COLUMNS, ROWS
from tff_fedopt.backends.threads.kernels.vectors import LANES, compiled
from tff_fedopt.support.internals.numba_cache import borrowing

_TALL = 12 * ROWS  # rows that meet one panel while it is in a core's first cache
_THICKEST, _WIDEST = 320, 256  # a block of the right matrix, which stays in its second


@compiled
def table(count: int, step: int) -> np.ndarray:
    indices = np.empty(count, np.int64)
    for index in range(count):
        indices[index] = index * step
    return indices


@compiled
def of(matrix: np.ndarray, is_transposed: bool) -> Any:
    rows, columns = table(len(matrix), matrix.shape[1]), table(matrix.shape[1], np.int64(1))
    rows, columns = (columns, rows) if is_transposed else (rows, columns)
    return matrix.reshape(-1), rows, columns


@compiled
def room_for(depth: int, width: int) -> np.ndarray:
    """A buffer for `pack`."""
    return tiles.buffer(depth * -(-width // COLUMNS))


@compiled
def room_for_blocks(depth: int, width: int) -> np.ndarray:
    """A buffer for `add_product`."""
    return room_for(min(depth, _THICKEST), min(width, _WIDEST))


@borrowing
def pack(panels: np.ndarray, right: Any) -> None:
    """Lays out `right` as one panel of `COLUMNS` after another."""
    data, rows, columns = right
    are_adjacent = True
    for column in range(len(columns)):
        are_adjacent &= columns[column] == columns[0] + column
    for first in range(0, len(columns), COLUMNS):
        panel, some = panels[first // COLUMNS * len(rows) :], columns[first : first + COLUMNS]
        for row in range(len(rows)):
            line = data[rows[row] :]
            if are_adjacent:
                line = line[some[0] : some[0] + len(some)]
                for column in range(0, len(some), LANES):
                    store(panel, (row, column), load(line, (column,)))
            else:
                for column in range(len(some)):
                    panel[row, column] = line[np.uint64(some[column])]


@borrowing
def add_packed_product(result: Any, scale: Any, left: Any, panels: np.ndarray) -> None:
    data, rows, columns = left
    for top in range(0, len(rows), _TALL):
        height = min(_TALL, len(rows) - top)
        count = -(-height // ROWS)
        least, taller = divmod(height, count)
        for panel in range(-(-result.shape[1] // COLUMNS)):
            start, right = top, panels[panel * len(columns) :]
            for tile in range(count):
                stop = start + least + (tile < taller)
                total = result[start:stop, panel * COLUMNS : (panel + 1) * COLUMNS]
                some = data, rows[start:], columns
                tiles.multiply_add(total, total, scale, some, right, None, None)
                start = stop


@borrowing
def add_product(result: Any, scale: Any, left: Any, right: Any, room: np.ndarray) -> None:
    depth = len(left[2])
    layers = -(-depth // _THICKEST)
    for layer in range(layers):
        inner = slice(layer * depth // layers, (layer + 1) * depth // layers)
        for start in range(0, result.shape[1], _WIDEST):
            across = slice(start, start + _WIDEST)
            pack(room, (right[0], right[1][inner], right[2][across]))
            add_packed_product(result[:, across], scale, (left[0], left[1], left[2][inner]), room)
