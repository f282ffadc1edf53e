"""TensorFlow's `SparseSoftmaxCrossEntropyWithLogits`, in vector registers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from llvmlite import ir
from numba.core import cgutils, types

from tff_fedopt.backends.threads.kernels import vectors
from tff_fedopt.backends.threads.kernels.vectors import LANES, VECTOR
from tff_fedopt.support.internals import c_api


def with_gradient(logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    """Each row's loss, and its gradient."""
    return _cross_entropy(
        logits,
        tf.cast(labels, tf.int64),
        c_api.reason("There must be as many labels as rows of logits."),
        c_api.reason(
            f"A label is outside the valid range of [0, {logits.shape[1]}):", ends_in_number=True
        ),
        results=[logits.shape[:1], logits.shape],
    )


@vectors.intrinsic
def _softmax(_: Any, result: Any, logits: Any) -> Any:
    """Of one row. Gives the largest logit, and the sum of `exp(logits - largest)`."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> Any:
        result, logits = (
            context.make_array(kind)(context, code, value)
            for kind, value in zip(signature.args, values, strict=True)
        )

        def each_vector() -> Iterator[tuple[Any, Any, Any]]:
            """Once in a loop over the whole vectors, and once for the rest: a mask is slow."""
            size, zero, step = logits.nitems, cgutils.intp_t(0), cgutils.intp_t(LANES)
            whole = code.sub(size, code.urem(size, step))
            with cgutils.for_range_slice(code, zero, whole, step) as (start, _):
                every = vectors.below(code, 0, step)
                yield code.gep(logits.data, [start]), code.gep(result.data, [start]), every
            mask = vectors.below(code, 0, code.sub(size, whole))
            yield code.gep(logits.data, [whole]), code.gep(result.data, [whole]), mask

        def larger(first: Any, second: Any) -> Any:
            return code.select(code.fcmp_ordered(">", first, second), first, second)

        held = cgutils.alloca_once_value(code, VECTOR(-math.inf))
        for source, _, mask in each_vector():
            more = larger(vectors.load(code, source, mask), code.load(held))
            code.store(code.select(mask, more, code.load(held)), held)
        largest = vectors.reduced(code, code.load(held), larger)
        code.store(VECTOR(None), held)
        for source, target, mask in each_vector():
            odds = vectors.exp(code, code.fsub(vectors.load(code, source, mask), largest))
            vectors.store(code, odds, target, mask)
            code.store(code.fadd(code.load(held), code.select(mask, odds, VECTOR(None))), held)
        total = vectors.reduced(code, code.load(held), code.fadd)
        share = code.fdiv(VECTOR(1.0), total)
        for _, target, mask in each_vector():
            vectors.store(code, code.fmul(vectors.load(code, target, mask), share), target, mask)
        scalars = [code.extract_element(v, cgutils.int32_t(0)) for v in (largest, total)]
        return context.make_tuple(code, signature.return_type, scalars)

    return types.UniTuple(types.float32, 2)(result, logits), generate


@c_api.op
def _cross_entropy(_: Any, given: Any) -> None:
    logits, labels = c_api.matrix(given, 0, np.float32), c_api.matrix(given, 1, np.int64)[0]
    rows, classes = logits.shape
    if len(labels) != rows:
        return c_api.refuse(given, 2)
    gradients, losses = c_api.result(given, 1, logits.shape), c_api.result(given, 0, labels.shape)
    for row in range(len(losses) if len(gradients) else 0):
        label, gradient = labels[row], gradients[row * classes :]
        if not 0 <= label < classes:
            return c_api.refuse(given, 3, label)
        chosen = logits[row, label]
        largest, total = _softmax(gradient, logits[row])
        losses[row] = np.log(total) - (chosen - largest)
        gradient[label] -= 1
