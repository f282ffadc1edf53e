"""Vectors of floats in LLVM's IR, for loops that must stay in registers, as Numba's would not."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import extending
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # callers leave out the first parameter

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ALIGNMENT = 4
_MASKED = f"llvm.masked.{{}}.v{LANES}f32.p0"
_UNDERFLOW = -87.0
_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds, and leaves a float's exponent in the low bits
_LOG_2_ROUGHLY = 0.693359375  # so short that a product with it is exact


def shuffled(code: ir.IRBuilder, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return code.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, LANES)(list(lanes)))


def repeated(code: ir.IRBuilder, scalar: Any) -> Any:
    vector = code.insert_element(
        ir.VectorType(scalar.type, LANES)(None), scalar, cgutils.int32_t(0)
    )
    return shuffled(code, vector, vector, [0] * LANES)


def below(code: ir.IRBuilder, first: int, stop: Any) -> Any:
    """A mask of the lanes whose numbers, counted from `first`, are below `stop`."""
    numbers = ir.VectorType(cgutils.int32_t, LANES)(list(range(first, first + LANES)))
    return code.icmp_signed("<", numbers, repeated(code, code.trunc(stop, cgutils.int32_t)))


def load(code: ir.IRBuilder, item: Any, mask: Any = None) -> Any:
    """Lanes outside `mask` are zero, and their memory need not exist."""
    place = code.bitcast(item, VECTOR.as_pointer())
    if mask is None:
        return code.load(place, align=_ALIGNMENT)
    return _call(
        code, _MASKED.format("load"), VECTOR, place, cgutils.int32_t(_ALIGNMENT), mask, VECTOR(None)
    )


def store(code: ir.IRBuilder, vector: Any, item: Any, mask: Any = None) -> None:
    place = code.bitcast(item, VECTOR.as_pointer())
    if mask is None:
        code.store(vector, place, align=_ALIGNMENT)
    else:
        _call(
            code,
            _MASKED.format("store"),
            ir.VoidType(),
            vector,
            place,
            cgutils.int32_t(_ALIGNMENT),
            mask,
        )


def multiply_add(code: ir.IRBuilder, first: Any, second: Any, term: Any) -> Any:
    return code.fadd(term, code.fmul(first, second, flags=["contract"]), flags=["contract"])


def exp(code: ir.IRBuilder, x: Any, minus: float = 0.0) -> Any:
    """`exp(x) - minus`, for `x <= 0`: a power of two, times a Taylor series of what is left."""
    shifted = multiply_add(code, x, VECTOR(math.log2(math.e)), VECTOR(_ROUNDER))
    twos, rest = code.fsub(shifted, VECTOR(_ROUNDER)), x
    for part in (_LOG_2_ROUGHLY, math.log(2) - _LOG_2_ROUGHLY):
        rest = multiply_add(code, twos, VECTOR(-part), rest)
    series = VECTOR(1 / math.factorial(7))
    for degree in reversed(range(1, 7)):
        series = multiply_add(code, series, rest, VECTOR(1 / math.factorial(degree)))
    bits = ir.VectorType(cgutils.int32_t, LANES)
    power = code.bitcast(code.shl(code.bitcast(shifted, bits), bits(23)), VECTOR)
    value = multiply_add(code, series, code.fmul(rest, power), code.fsub(power, VECTOR(minus)))
    return code.select(code.fcmp_ordered("<", x, VECTOR(_UNDERFLOW)), VECTOR(0 - minus), value)


def reduced(code: ir.IRBuilder, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Every lane holds what `combine` makes of all of them."""
    for bit in range(LANES.bit_length() - 1):
        partners = [lane ^ 1 << bit for lane in range(LANES)]
        vector = combine(vector, shuffled(code, vector, vector, partners))
    return vector


def prefetch(code: ir.IRBuilder, address: Any) -> None:
    """Into a core's second cache. The address need not exist."""
    to_read, second_level, of_data = map(cgutils.int32_t, (0, 2, 1))
    arguments = code.inttoptr(address, cgutils.voidptr_t), to_read, second_level, of_data
    _call(code, "llvm.prefetch.p0", ir.VoidType(), *arguments)


def _call(code: ir.IRBuilder, name: str, result: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return code.call(cgutils.get_or_insert_function(code.module, signature, name), arguments)
