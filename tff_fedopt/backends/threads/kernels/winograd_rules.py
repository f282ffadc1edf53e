"""The linear maps of Winograd's convolutions, as matrices and as code for vector registers.

Lavin and Gray, 2016: https://arxiv.org/abs/1509.09308
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.polynomial import polynomial

from tff_fedopt.backends.threads.kernels import vectors
from tff_fedopt.backends.threads.kernels.vectors import LANES, VECTOR
from tff_fedopt.support.internals import numba_cache

_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
LOCAL = 2
"""The longest side of a tile in which each output is made from its own window alone."""
INPUTS, TAPS, OUTPUTS, BY_TAPS, BY_OUTPUTS = range(5)
"""A rule's maps; the last two are transposed, for gradients."""


class Rule(NamedTuple):
    """Along one axis, a tile is `outputs @ ((inputs @ window) * (taps @ filter))`.

    Each of those products is a *point*.
    """

    inputs: np.ndarray
    taps: np.ndarray
    outputs: np.ndarray


@functools.cache
def rule(taps: int, side: int) -> Rule:
    if side > LOCAL or taps <= 3:
        return _interpolating(taps, side)
    cut = 2 if taps == 4 else 3  # a sum of short filters stays local
    first, rest = rule(cut, side), rule(taps - cut, side)
    inputs, weights = (
        np.vstack([np.pad(a, [(0, 0), (0, taps - cut)]), np.pad(b, [(0, 0), (cut, 0)])])
        for a, b in zip(first[:2], rest[:2], strict=True)
    )
    return Rule(inputs, weights, np.hstack([first.outputs, rest.outputs]))


def _interpolating(taps: int, side: int) -> Rule:
    """Toom and Cook's product of polynomials, transposed. The last point is at infinity."""
    points = _POINTS[: taps + side - 2]
    bases = [polynomial.polyfromroots(points[points != point]) for point in points]
    heights = [polynomial.polyval(point, basis) for point, basis in zip(points, bases, strict=True)]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.array([*(np.append(b, 0) for b in bases), polynomial.polyfromroots(points)])
    return Rule(inputs, powers(taps) / np.array([*heights, 1])[:, None], powers(side).T)


def rules_for(window: Sequence[int], side: int) -> list[Rule]:
    """Along an axis with one tap, a tile is one output."""
    return [rule(taps, 1 if taps == 1 else side) for taps in window]


@functools.cache
def compiled_map(rows: int, columns: int, side: int, kind: int) -> Any:
    """For a filter of that size. `apply` takes its `address`, so the op is compiled only once."""

    def mapping(
        target: Any, down: int, across: int, source: Any, line: int, step: int, count: int
    ) -> None:
        _map((target, down, across), (source, line, step), count, kind, rows, columns, side)

    # Numba names its symbols and its cache's files after this, so each map needs its own.
    mapping.__qualname__ = f"map_{kind}_of_{rows}_by_{columns}_in_{side}"
    grid = types.CPointer(types.float32), types.intp, types.intp
    return numba_cache.cfunc(mapping, types.void(*grid, *grid, types.intp))


@vectors.intrinsic
def apply(_: Any, address: Any, target: Any, source: Any, count: Any) -> Any:
    """A `compiled_map`, to one tile with `count` channels, at least `LANES`.

    `target` and `source` are each `(array, start, step down, step across)`.
    """

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        arguments = []
        for at in (1, 2):
            array, start, *steps = cgutils.unpack_tuple(code, values[at])
            data = context.make_array(signature.args[at][0])(context, code, array).data
            arguments += [code.gep(data, [start]), *steps]
        arguments.append(values[3])
        function = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        code.call(code.inttoptr(values[0], function.as_pointer()), arguments)
        return context.get_dummy_value()

    return types.void(types.intp, target, source, types.intp), generate


@vectors.intrinsic(prefer_literal=True)
def _map(
    _: Any, target: Any, source: Any, count: Any, kind: Any, rows: Any, columns: Any, side: Any
) -> Any:
    rules = rules_for([rows.literal_value, columns.literal_value], side.literal_value)
    down, across = ((*r, r.taps.T, r.outputs.T)[kind.literal_value] for r in rules)

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        size = cgutils.intp_t

        def item(argument: int, y: int, x: int, channel: Any) -> Any:
            corner, line, step = cgutils.unpack_tuple(code, values[argument])
            offset = code.add(code.mul(line, size(y)), code.mul(step, size(x)))
            return code.gep(corner, [code.add(offset, channel)])

        last = code.sub(values[2], size(LANES))  # the last vector overlaps, and so needs no mask
        with cgutils.for_range_slice(code, size(0), values[2], size(LANES)) as (start, _):
            first, lines = code.select(code.icmp_signed("<", start, last), start, last), []
            for y in range(down.shape[1]):
                line = [vectors.load(code, item(1, y, x, first)) for x in range(across.shape[1])]
                lines.append([_sum(code, factors, line) for factors in across])
            for x, y in np.ndindex(len(across), len(down)):
                total = _sum(code, down[y], [line[x] for line in lines])
                vectors.store(code, total, item(0, y, x, first))
        return context.get_dummy_value()

    return types.void(target, source, types.intp, kind, rows, columns, side), generate


def _sum(code: ir.IRBuilder, factors: np.ndarray, terms: Sequence[Any]) -> Any:
    first, *rest = sorted(np.flatnonzero(factors).tolist(), key=lambda at: factors[at] != 1)
    total = code.fmul(terms[first], VECTOR(float(factors[first])))  # LLVM drops factors of one
    for at in rest:
        total = vectors.multiply_add(code, terms[at], VECTOR(float(factors[at])), total)
    return total
