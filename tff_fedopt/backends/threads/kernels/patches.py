"""A weighted sum of patches, in vector registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from tff_fedopt.backends.threads.kernels import vectors


@vectors.intrinsic(prefer_literal=True)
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
        for column in range(0, run.literal_value, vectors.LANES)
    ]

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        def item(argument: int, index: Any) -> Any:
            data = context.make_array(signature.args[argument])(
                context, code, values[argument]
            ).data
            return code.gep(data, [index])

        def indices(argument: int, start: Any) -> list[Any]:
            line = values[argument + 1]
            offsets = (code.add(code.mul(line, line.type(r)), line.type(c)) for r, c in cells)
            return [item(argument, code.add(start, offset)) for offset in offsets]

        targets = indices(0, values[1].type(0))
        sums = [cgutils.alloca_once_value(code, vectors.load(code, t)) for t in targets]
        with cgutils.for_range(code, values[6]) as loop:
            factor = vectors.repeated(code, code.load(item(5, loop.index)))
            for held, place in zip(sums, indices(2, code.load(item(4, loop.index))), strict=True):
                term = vectors.load(code, place)
                code.store(vectors.multiply_add(code, factor, term, code.load(held)), held)
        for held, target in zip(sums, targets, strict=True):
            vectors.store(code, code.load(held), target)
        return context.get_dummy_value()

    size = types.int64
    return types.void(total, size, source, size, starts, factors, size, rows, run), generate
