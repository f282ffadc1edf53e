"""Products of matrices that are never written out.

Each is `(data, rows, columns)`, and its item `[i, k]` is `data[rows[i] + columns[k]]`.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tff_fedopt.backends.threads.kernels import tiles
from tff_fedopt.backends.threads.kernels.lanes import load, store
from tff_fedopt.backends.threads.kernels.tiles import COLUMNS, ROWS
from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals.numba_helpers import borrowing, helper

_TALL = 12 * ROWS  # rows that meet one panel while it is in a core's first cache
_THICKEST, _WIDEST = 320, 256  # a block of the right matrix, which stays in its second
_STREAMS = 8  # rows read side by side: more than a core fetches ahead would each wait for memory
_ANY_HEIGHT = 1 << 40
_RUN = 64  # terms of a sum by column, whose rows stay in a core's first cache


@helper
def table(count: int, step: int) -> np.ndarray:
    indices = np.empty(count, np.int64)
    for index in range(count):
        indices[index] = index * step
    return indices


@helper
def of(matrix: np.ndarray, is_transposed: bool) -> Any:
    rows, columns = table(len(matrix), matrix.shape[1]), table(matrix.shape[1], np.int64(1))
    rows, columns = (columns, rows) if is_transposed else (rows, columns)
    return matrix.reshape(-1), rows, columns


@helper
def repeated(row: np.ndarray) -> np.ndarray:
    """As a `base` of any height."""
    return as_strided(row, (_ANY_HEIGHT, len(row)), (0, row.itemsize))


@helper
def room_for(depth: int, width: int) -> np.ndarray:
    """A buffer for `pack`."""
    return tiles.buffer(depth * -(-width // COLUMNS) + LANES)  # a transposition fills whole squares


@helper
def room_for_blocks(depth: int, width: int) -> np.ndarray:
    """A buffer for `multiply`."""
    return room_for(min(depth, _THICKEST), min(width, _WIDEST))


@borrowing
def _are_adjacent(indices: np.ndarray) -> bool:
    found = len(indices) > 0
    for place in range(len(indices)):
        found &= indices[place] == indices[0] + place
    return found


@borrowing
def pack(panels: np.ndarray, right: Any) -> None:
    """Lays out `right` as one panel of `COLUMNS` after another."""
    data, rows, columns = right
    depth = len(rows)
    if _are_adjacent(columns):
        for top in range(0, depth, _STREAMS):
            for first in range(0, len(columns), COLUMNS):
                panel = panels[first // COLUMNS * depth :]
                for row in range(top, min(top + _STREAMS, depth)):
                    line = data[rows[row] + columns[0] :][first : len(columns)]
                    for column in range(0, min(COLUMNS, len(line)), LANES):
                        store(panel, (row, column), load(line, (column,)))
        return
    is_transposed = _are_adjacent(rows)
    for first in range(0, len(columns), COLUMNS):
        panel, some = panels[first // COLUMNS * depth :], columns[first : first + COLUMNS]
        if is_transposed:
            tiles.transpose(panel, data[rows[0] :], some, depth)
            continue
        for row in range(depth):
            line = data[rows[row] :]
            for column in range(len(some)):
                panel[row, column] = line[np.uint64(some[column])]


@borrowing
def multiply_panel(result: Any, base: Any, scale: Any, left: Any, right: np.ndarray) -> None:
    """`result[:] = base + scale * (left @ right)`, of at most `COLUMNS`."""
    (data, rows, columns), count = left, -(-len(result) // ROWS)
    (least, taller), start = divmod(len(result), count), 0
    for tile in range(count):
        stop, some = start + least + (tile < taller), (data, rows[start:], columns)
        tiles.multiply_add(result[start:stop], base[start:], scale, some, right, None, None)
        start = stop


@borrowing
def multiply_packed(result: Any, base: Any, scale: Any, left: Any, panels: np.ndarray) -> None:
    data, rows, columns = left
    for top in range(0, len(rows), _TALL):
        stop, some = min(top + _TALL, len(rows)), (data, rows[top:], columns)
        for panel in range(-(-result.shape[1] // COLUMNS)):
            across = slice(panel * COLUMNS, (panel + 1) * COLUMNS)
            right = panels[panel * len(columns) :]
            multiply_panel(result[top:stop, across], base[top:, across], scale, some, right)


@borrowing
def multiply(result: Any, base: Any, scale: Any, left: Any, right: Any, room: np.ndarray) -> None:
    """`result[:] = base + scale * (left @ right)`. `base` may be `result`."""
    depth = len(left[2])
    layers = max(-(-depth // _THICKEST), 1)
    for layer in range(layers):
        inner = slice(layer * depth // layers, (layer + 1) * depth // layers)
        so_far, some = result if layer else base, (left[0], left[1], left[2][inner])
        for start in range(0, result.shape[1], _WIDEST):
            across = slice(start, start + _WIDEST)
            pack(room, (right[0], right[1][inner], right[2][across]))
            multiply_packed(result[:, across], so_far[:, across], scale, some, room)


@borrowing
def multiply_by_column(result: Any, base: Any, left: Any, right: np.ndarray) -> None:
    """Column `j` of the result reads `left` from `j` items further on: a depthwise filter."""
    data, rows, columns = left
    for start in range(0, max(len(columns), 1), _RUN):
        so_far = result if start else base
        for top in range(0, len(rows), ROWS):
            for first in range(0, result.shape[1], COLUMNS):
                total = result[top : top + ROWS, first : first + COLUMNS]
                some = data[first:], rows[top:], columns[start : start + _RUN]
                tiles.multiply_add_by_column(
                    total, so_far[top:, first:], np.float32(1), some, right[start:, first:]
                )
