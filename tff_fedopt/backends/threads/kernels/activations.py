"""GELU or SiLU and its slope in one pass. TensorFlow takes up to fifteen for it and its gradient.

Each is `x` times a distribution's mass below `x`: the normal one's, or the logistic one's.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from llvmlite import ir
from numba.core import types

from tff_fedopt.backends.threads.kernels import lanes, vectors
from tff_fedopt.backends.threads.kernels.vectors import LANES, VECTOR
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import borrowing
from tff_fedopt.support.tensors import Tensors

# Abramowitz and Stegun's formula 26.2.17 for the normal distribution, which is within 7.5e-8.
_SCALE, _SERIES = 0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)


@dataclasses.dataclass(frozen=True)
class Activation:
    name: str

    def forward(self, x: tf.Tensor) -> tuple[Tensors, Tensors]:
        y, slope = _activate(x, tf.constant(self.name == "gelu"), results=[x.shape, x.shape])
        return [y], [slope]

    def backward(self, memory: Tensors, upstream: Tensors) -> Tensors:
        return [memory[0] * upstream[0]]


@vectors.intrinsic
def _normal(_: Any, vector: Any) -> Any:
    """The standard normal distribution's mass below each number, and its density there."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        (x,), one = values, VECTOR(1.0)
        height = vectors.exp(code, code.fmul(code.fmul(x, VECTOR(-0.5)), x))
        density = code.fmul(height, VECTOR(1 / math.sqrt(math.tau)))
        is_negative = code.fcmp_ordered("<", x, VECTOR(None))
        scale = code.select(is_negative, VECTOR(-_SCALE), VECTOR(_SCALE))
        ratio, series = (
            code.fdiv(one, vectors.multiply_add(code, scale, x, one)),
            VECTOR(_SERIES[0]),
        )
        for term in _SERIES[1:]:
            series = vectors.multiply_add(code, series, ratio, VECTOR(term))
        tail = code.fmul(code.fmul(series, ratio), density)
        mass = code.select(is_negative, tail, code.fsub(one, tail))
        return context.make_tuple(code, signature.return_type, [mass, density])

    return types.UniTuple(vector, 2)(vector), generate


@vectors.intrinsic
def _logistic(_: Any, vector: Any) -> Any:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        (x,), one = values, VECTOR(1.0)
        is_negative = code.fcmp_ordered("<", x, VECTOR(None))
        odds = vectors.exp(code, code.select(is_negative, x, code.fneg(x)))
        larger = code.fdiv(one, code.fadd(one, odds))
        smaller = code.fmul(odds, larger)
        pair = code.select(is_negative, smaller, larger), code.fmul(smaller, larger)
        return context.make_tuple(code, signature.return_type, pair)

    return types.UniTuple(vector, 2)(vector), generate


@borrowing
def _fill(y: Any, slope: Any, x: Any, is_normal: bool) -> None:
    for at in range(0, len(x), LANES):
        some = lanes.load(x, (at,))
        mass, density = _normal(some) if is_normal else _logistic(some)
        lanes.store(y, (at,), some * mass)
        lanes.store(slope, (at,), mass + some * density)


@c_api.op
def _activate(_: Any, given: Any) -> None:
    x, shape = c_api.flat(given, 0, np.float32), c_api.shape(given, 0)
    y, slope = c_api.result(given, 0, shape), c_api.result(given, 1, shape)
    if len(y) == len(slope) == len(x):
        _fill(y, slope, x, c_api.flat(given, 1, np.bool_)[0])
