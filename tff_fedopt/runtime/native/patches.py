"""A weighted sum of patches that stays in vector registers, which a Numba loop would not."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_intrinsic: Any = intrinsic  # callers leave out the first parameter
_LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)


@_intrinsic(prefer_literal=True)
def add_patches(
    _: Any,
    total: Any,
    total_line: Any,
    source: Any,
    source_line: Any,
    starts: Any,
    factors: Any,
    count: Any,
    rows: Any,
    run: Any,
) -> Any:
    """Adds `factors[i]` times the patch at `source[starts[i]]` to that at `total[0]`, `i < count`.

    A patch has `rows` runs of `run` numbers, a line apart. Both are constants; 16 divides `run`.
    """
    cells = [
        (row, column)
        for row in range(rows.literal_value)
        for column in range(0, run.literal_value, _LANES)
    ]

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        def item(argument: int, index: Any) -> Any:
            data = context.make_array(signature.args[argument])(
                context, code, values[argument]
            ).data
            return code.gep(data, [index])

        def vectors(argument: int, start: Any) -> list[Any]:
            line = values[argument + 1]
            offsets = (code.add(code.mul(line, line.type(r)), line.type(c)) for r, c in cells)
            return [
                code.bitcast(item(argument, code.add(start, o)), _VECTOR.as_pointer())
                for o in offsets
            ]

        targets = vectors(0, values[1].type(0))
        sums = [cgutils.alloca_once_value(code, code.load(t, align=4)) for t in targets]
        with cgutils.for_range(code, values[6]) as loop:
            first = code.insert_element(
                _VECTOR(None), code.load(item(5, loop.index)), cgutils.int32_t(0)
            )
            factor = code.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, _LANES)(None))
            for held, term in zip(sums, vectors(2, code.load(item(4, loop.index))), strict=True):
                product = code.fmul(factor, code.load(term, align=4), flags=["contract"])
                code.store(code.fadd(code.load(held), product, flags=["contract"]), held)
        for held, target in zip(sums, targets, strict=True):
            code.store(code.load(held), target, align=4)
        return context.get_dummy_value()

    size = types.int64
    return types.void(total, size, source, size, starts, factors, size, rows, run), generate
