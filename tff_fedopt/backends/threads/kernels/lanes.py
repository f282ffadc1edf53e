"""A vector register as a Numba value, with arithmetic, for loops along an array's last axis."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from tff_fedopt.backends.threads.kernels import vectors
from tff_fedopt.backends.threads.kernels.vectors import LANES, VECTOR
from tff_fedopt.support.internals.numba_helpers import borrowing


class Lanes(types.Type):
    pass


_LANES = Lanes("lanes")
extending.register_model(Lanes)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, VECTOR)
)


def _operands(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> list[Any]:
    """A number stands for a vector of it."""
    return [
        value
        if kind == _LANES
        else vectors.repeated(code, context.cast(code, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _define(function: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        operands = _operands(context, code, signature, values)
        return getattr(code, instruction)(*operands, flags=["contract"])

    extending.type_callable(function)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        extending.lower_builtin(function, *kinds)(generate)


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), f"f{_name}")


def _find(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> tuple[Any, Any]:
    """The address of `array[index]`, and how many items its row has from there on."""
    (kind, index_kinds, *_), (value, index, *_) = signature.args, values
    array = context.make_array(kind)(context, code, value)
    pairs = zip(cgutils.unpack_tuple(code, index), index_kinds, strict=True)
    indices = [context.cast(code, number, of, types.intp) for number, of in pairs]
    width = cgutils.unpack_tuple(code, array.shape)[-1]
    item = cgutils.get_item_pointer(context, code, kind, array, indices)
    return item, code.sub(width, indices[-1])


@vectors.intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """From `array[index]` on, with zeros past the end of that row, whose items must be adjacent."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        item, left = _find(context, code, signature, values)
        held = cgutils.alloca_once(code, VECTOR)
        with code.if_else(code.icmp_signed(">=", left, left.type(LANES)), True) as (whole, part):
            with whole:
                code.store(vectors.load(code, item), held)
            with part:
                code.store(vectors.load(code, item, vectors.below(code, 0, left)), held)
        return code.load(held)

    return _LANES(array, index), generate


@vectors.intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """As far as the end of the row."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        item, left = _find(context, code, signature, values)
        with code.if_else(code.icmp_signed(">=", left, left.type(LANES)), True) as (whole, part):
            with whole:
                vectors.store(code, values[2], item)
            with part:
                vectors.store(code, values[2], item, vectors.below(code, 0, left))
        return context.get_dummy_value()

    return types.void(array, index, _LANES), generate


@borrowing
def copy(target: Any, source: Any) -> None:
    for column in range(0, len(source), LANES):
        store(target, (column,), load(source, (column,)))


@vectors.intrinsic
def tanh(_: Any, vector: Any) -> Any:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        is_negative = code.fcmp_ordered("<", values[0], VECTOR(None))
        sign = code.select(is_negative, VECTOR(1.0), VECTOR(-1.0))
        twice = code.fmul(values[0], code.fadd(sign, sign))
        less_one = vectors.exp(code, twice, minus=1.0)  # exact near zero, where 1 - exp is not
        return code.fmul(sign, code.fdiv(less_one, code.fadd(less_one, VECTOR(2.0))))

    return _LANES(_LANES), generate


@vectors.intrinsic
def where_positive(_: Any, test: Any, value: Any) -> Any:
    """`value`, but zero where `test <= 0`."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        test, value = _operands(context, code, signature, values)
        return code.select(code.fcmp_ordered("<=", test, VECTOR(None)), VECTOR(None), value)

    return _LANES(_LANES, value), generate
