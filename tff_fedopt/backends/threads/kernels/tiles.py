"""Pieces of a matrix product that fit in a core's vector registers."""

import functools
import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from tff_fedopt.backends.threads.kernels import vectors
from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals.numba_helpers import borrowing, helper

ROWS, _PARTS = 6, LANES // 4  # the sums fill three quarters of the registers
COLUMNS = _PARTS * LANES
_Size = cgutils.intp_t


@helper
def buffer(rows: int) -> np.ndarray:
    """Of `COLUMNS`, aligned."""
    memory = np.empty(rows * COLUMNS + LANES, np.float32)
    aligned = memory[-np.int64(memory.ctypes.data) // memory.itemsize % LANES :]
    return aligned[: rows * COLUMNS].reshape(rows, COLUMNS)


class _Matrix:
    def __init__(self, context: Any, code: ir.IRBuilder, array_type: Any, value: Any):
        array = context.make_array(array_type)(context, code, value)
        self._code, self._data = code, array.data
        self._strides = cgutils.unpack_tuple(code, array.strides)
        self.rows, self.columns = cgutils.unpack_tuple(code, array.shape)

    def item(self, *indices: Any) -> Any:
        """Leave out the column for the start of a row."""
        place = self._code.bitcast(self._data, cgutils.voidptr_t)
        for index, stride in zip(indices, self._strides, strict=False):
            count = _Size(index) if isinstance(index, int) else index
            place = self._code.gep(place, [self._code.mul(count, stride)])
        return self._code.bitcast(place, self._data.type)

    def vector(self, row: Any, part: int) -> Any:
        """A row's items must be adjacent."""
        return _part_at(self._code, self.item(row), part)

    def load(self, row: Any, masks: list[Any]) -> list[Any]:
        return _vectors_at(self._code, self.item(row), masks)


def _part_at(code: ir.IRBuilder, item: Any, part: int) -> Any:
    return code.gep(item, [_Size(part * LANES)])


def _vectors_at(code: ir.IRBuilder, item: Any, masks: list[Any]) -> list[Any]:
    """One after another, one for each mask."""
    return [vectors.load(code, _part_at(code, item, part), mask) for part, mask in enumerate(masks)]


class _Gathered:
    """`(data, rows, columns)`, as the matrix of `data[rows[i] + columns[k]]`."""

    def __init__(self, context: Any, code: ir.IRBuilder, kinds: Any, value: Any):
        pairs = zip(kinds, cgutils.unpack_tuple(code, value), strict=True)
        self._data, *self._tables = (context.make_array(k)(context, code, v) for k, v in pairs)
        self._code, self.columns = code, self._tables[1].nitems

    def item(self, row: int, column: Any) -> Any:
        place, code = self._data.data, self._code
        for table, index in zip(self._tables, (_Size(row), column), strict=True):
            place = code.gep(place, [code.load(code.gep(table.data, [index]))])
        return place


def _tile(context: Any, code: ir.IRBuilder, signature: Any, values: Any, *, by_column: bool) -> Any:
    kinds = signature.args
    result, base, right = (_Matrix(context, code, kinds[at], values[at]) for at in (0, 1, 4))
    layout: Any = _Matrix if isinstance(kinds[3], types.Array) else _Gathered
    left = layout(context, code, kinds[3], values[3])
    scale, fetches = vectors.repeated(code, values[2]), len(values) > 5 and kinds[5] != types.none

    def factors(item: Any, masks: list[Any]) -> list[Any]:
        if by_column:
            return _vectors_at(code, item, masks)
        return [vectors.repeated(code, code.load(item))] * len(masks)

    def tile(rows: int, masks: list[Any]) -> None:
        cells = itertools.product(range(rows), range(len(masks)))
        sums = {cell: cgutils.alloca_once_value(code, vectors.VECTOR(None)) for cell in cells}
        with cgutils.for_range(code, left.columns) as step:
            if fetches:
                vectors.prefetch(code, code.add(values[5], code.mul(step.index, values[6])))
            terms = right.load(step.index, masks)
            for (row, part), held in sums.items():
                if not part:
                    own = factors(left.item(row, step.index), masks)
                total = vectors.multiply_add(code, own[part], terms[part], code.load(held))
                code.store(total, held)
        bases = [base.load(row, masks) for row in range(rows)]
        for (row, part), held in sums.items():
            total = vectors.multiply_add(code, scale, code.load(held), bases[row][part])
            vectors.store(code, total, result.vector(row, part), masks[part])

    # A loop for each number of rows and of vectors, with and without a mask, which slows a store.
    edges = [vectors.below(code, start, result.columns) for start in range(0, COLUMNS, LANES)]
    widths = [[*[None] * part, last] for part, mask in enumerate(edges) for last in (mask, None)]
    parts = (code.udiv(code.sub(result.columns, _Size(less)), _Size(LANES)) for less in (0, 1))
    width, done = code.add(*parts), code.append_basic_block()
    choice = code.switch(code.add(code.mul(width, _Size(ROWS)), result.rows), done)
    for (number, masks), rows in itertools.product(enumerate(widths), range(1, ROWS + 1)):
        code.position_at_end(code.append_basic_block())
        choice.add_case(_Size(number * ROWS + rows), code.block)
        tile(rows, masks)
        code.branch(done)
    code.position_at_end(done)
    return context.get_dummy_value()


@vectors.intrinsic
def multiply_add(
    _: Any, result: Any, base: Any, scale: Any, left: Any, right: Any, ahead: Any, pace: Any
) -> Any:
    """`result[:] = base + scale * (left @ right)`, of at most `ROWS` and `COLUMNS`.

    `left` may be `_Gathered`. Unless `ahead` is None, each of its columns also fetches a cache
    line: at that address, then `pace` bytes on.
    """
    signature = types.void(result, base, types.float32, left, right, ahead, pace)
    return signature, functools.partial(_tile, by_column=False)


@vectors.intrinsic
def multiply_add_by_column(
    _: Any, result: Any, base: Any, scale: Any, left: Any, right: Any
) -> Any:
    """As `multiply_add`, but column `j` of the result reads `left` from `j` items further on."""
    signature = types.void(result, base, types.float32, left, right)
    return signature, functools.partial(_tile, by_column=True)


@vectors.intrinsic
def _transpose_square(_: Any, result: Any, data: Any, starts: Any, length: Any) -> Any:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        result = _Matrix(context, code, signature.args[0], values[0])
        data, starts = (
            context.make_array(signature.args[at])(context, code, values[at]) for at in (1, 2)
        )
        mask, rows = vectors.below(code, 0, values[3]), []
        for number in map(_Size, range(LANES)):
            present = code.select(code.icmp_signed("<", number, starts.nitems), number, _Size(0))
            start = code.load(code.gep(starts.data, [present]))
            rows.append(vectors.load(code, code.gep(data.data, [start]), mask))
        half = LANES // 2
        for _ in range(half.bit_length()):  # riffling the rows so often transposes them
            rows = [
                vectors.shuffled(code, a, b, [start + n // 2 + n % 2 * LANES for n in range(LANES)])
                for a, b in zip(rows[:half], rows[half:], strict=True)
                for start in (0, half)
            ]
        for index, row in enumerate(rows):
            vectors.store(code, row, result.vector(index, 0))
        return context.get_dummy_value()

    return types.void(result, data, starts, types.intp), generate


@borrowing
def transpose(result: np.ndarray, data: np.ndarray, starts: np.ndarray, length: int) -> None:
    """Column `j` becomes `data[starts[j]:][:length]`. It fills whole squares of `LANES`."""
    for column in range(0, len(starts), LANES):
        for row in range(0, length, LANES):
            _transpose_square(result[row:, column:], data[row:], starts[column:], length - row)
