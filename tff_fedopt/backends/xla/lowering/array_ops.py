"""The ops that shape arithmetic is made of. On static inputs they run in NumPy.

Each takes the node's attributes, then its inputs.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax

from tff_fedopt.backends.xla.lowering import padding, static
from tff_fedopt.backends.xla.lowering.static import is_static, listed, traced
from tff_fedopt.errors import LoweringError
from tff_fedopt.support.internals import of_jax

_LARGEST_STATIC_FILL = 64


def _either(*values: Any) -> tuple[Any, ...]:
    """NumPy and the values, or else `jax.numpy` and the values as it takes them."""
    return (np, *values) if is_static(*values) else (jnp, *map(traced, values))


def _moving(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(xp, attrs, x, *static arguments as lists)`."""

    def op(attrs: Any, x: Any, *arguments: Any) -> Any:
        lists = [listed(argument) for argument in arguments]
        symbolic = any(argument.dtype == object for argument in arguments)
        xp, x = (jnp, traced(x)) if symbolic and x.dtype != object else _either(x)
        return function(xp, attrs, x, *lists)

    return op


def _joining(function: Callable[..., Any], parts: Any, axis: int) -> Any:
    xp, *parts = _either(*parts)
    return getattr(xp, function.__name__)(parts, axis)


def _arithmetic(function: Callable[..., Any], symbolic: Callable[..., Any] | None = None) -> Any:
    def op(_: Any, *values: Any) -> Any:
        xp, *arrays = _either(*values)
        if xp is np and any(array.dtype == object for array in arrays):
            if symbolic:
                return np.frompyfunc(symbolic, len(arrays), 1)(*(a.astype(object) for a in arrays))
            xp, arrays = jnp, list(map(traced, arrays))
        with np.errstate(all="ignore"):
            return getattr(xp, function.__name__)(*arrays)

    return op


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def op(attrs: Any, x: Any, axes: Any) -> Any:
        axis, keepdims = tuple(np.ravel(listed(axes)).astype(int)), attrs["keep_dims"].b
        stays_static = static.is_concrete(x) or (is_static(x) and function in (np.prod, np.sum))
        xp, x = (np, x) if stays_static else (jnp, traced(x))
        return getattr(xp, function.__name__)(x, axis=axis, keepdims=keepdims)

    return op


def _fill(shape: Any, value: Any) -> Any:
    concrete = not any(map(padding.is_symbolic, shape))
    if concrete and is_static(value) and math.prod(shape) <= _LARGEST_STATIC_FILL:
        return np.broadcast_to(value, shape)
    return jnp.broadcast_to(traced(value), shape)


def _range(_: Any, start: Any, limit: Any, delta: Any) -> Any:
    if all(map(static.is_concrete, (start, limit, delta))):
        return np.arange(start, limit, delta)
    if (step := listed(delta)) < 1:
        raise LoweringError("It counts down, and has a length that depends on the batch.")
    return traced(start) + step * jnp.arange((listed(limit) - listed(start) + step - 1) // step)


def _slice(_: Any, x: Any, begin: Any, size: Any) -> Any:
    if not is_static(size) and x.ndim == 1 and listed(begin) == [0]:
        return padding.prefix(x, size[0])
    sizes = listed(size)
    if not is_static(begin):
        whole = [n if m == -1 else m for n, m in zip(x.shape, sizes, strict=True)]
        return lax.dynamic_slice(traced(x), list(begin), whole)
    spans = zip(listed(begin), sizes, strict=True)
    return x[tuple(slice(start, None if n == -1 else start + n) for start, n in spans)]


def _strided_index(attrs: Any, begin: Any, end: Any, strides: Any) -> tuple[Any, ...]:
    def has(mask: str, axis: int) -> bool:
        return bool(attrs[f"{mask}_mask"].i >> axis & 1)

    index: list[Any] = []
    for axis, stride in enumerate(listed(strides)):
        if has("ellipsis", axis) or has("new_axis", axis):
            index.append(... if has("ellipsis", axis) else None)
        elif has("shrink_axis", axis):
            index.append(listed(begin)[axis] if is_static(begin) else begin[axis])
        else:
            start = None if has("begin", axis) else listed(begin)[axis]
            index.append(slice(start, None if has("end", axis) else listed(end)[axis], stride))
    return tuple(index)


def _strided_slice(attrs: Any, x: Any, *bounds: Any) -> Any:
    return (x if is_static(bounds[0]) else jnp.asarray(traced(x)))[_strided_index(attrs, *bounds)]


def _strided_slice_grad(attrs: Any, shape: Any, begin: Any, end: Any, strides: Any, dy: Any) -> Any:
    index = _strided_index(attrs, begin, end, strides)
    return jax.vjp(lambda x: x[index], jnp.zeros(listed(shape), dy.dtype))[1](dy)[0]


def unwrapped(indices: Any) -> Any:
    """A negative index is out of range in TensorFlow, where JAX would count from the end."""
    return jnp.where(indices < 0, np.int32(2**30), indices)  # JAX may narrow them to 32 bits


def _gather(attrs: Any, x: Any, indices: Any, axis: Any) -> Any:
    axis, batch_dims = listed(axis) % x.ndim, attrs["batch_dims"].i
    if is_static(x) and static.is_concrete(indices) and not batch_dims:
        return np.take(x, indices, axis)
    if not batch_dims and static.is_range(indices, x.shape[axis]):
        return x
    batch_dims = batch_dims % indices.ndim if batch_dims < 0 else batch_dims
    take = functools.partial(jnp.take, axis=axis - batch_dims)  # out of range gives NaN
    for _ in range(batch_dims):
        take = jax.vmap(take)
    return take(traced(x), unwrapped(traced(indices)))


def _stitch(_: Any, *values: Any) -> Any:
    positions, parts = values[: len(values) // 2], values[len(values) // 2 :]
    items: dict[int, Any] = {}
    for indices, part in zip(positions, parts, strict=True):
        items |= zip(np.ravel(listed(indices)), np.ravel(listed(part)).tolist(), strict=True)
    return static.of([items[index] for index in sorted(items)])


def _broadcast_gradient_axes(_: Any, *shapes: Any) -> list[np.ndarray]:
    a, b = map(listed, shapes)
    rank = max(len(a), len(b))
    a, b = ([1] * (rank - len(shape)) + shape for shape in (a, b))
    return [np.array([i for i in range(rank) if a != b and shape[i] == 1], int) for shape in (a, b)]


def _concat_offsets(_: Any, axis: Any, *shapes: Any) -> list[np.ndarray]:
    axis, offsets, start = listed(axis) % len(shapes[0]), [], 0
    for shape in map(listed, shapes):
        offsets.append(static.of([start if i == axis else 0 for i in range(len(shape))]))
        start += shape[axis]
    return offsets


def _split(x: Any, sizes: list[Any], axis: int) -> list[Any]:
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    before, starts = (slice(None),) * (axis % x.ndim), [sum(sizes[:i]) for i in range(len(sizes))]
    return [x[(*before, slice(s, s + size))] for s, size in zip(starts, sizes, strict=True)]


def _tile(xp: Any, _: Any, x: Any, counts: list[Any]) -> Any:
    if all(length == 1 or count == 1 for length, count in zip(x.shape, counts, strict=True)):
        return _fill([length * count for length, count in zip(x.shape, counts, strict=True)], x)
    return xp.tile(x, counts)


def _cast(attrs: Any, x: Any) -> Any:
    return x  # every result is given its node's dtype


def _squeeze(attrs: Any, x: Any) -> Any:
    return x.squeeze(tuple(attrs["squeeze_dims"].list.i) or None)


def _unpack(attrs: Any, x: Any) -> list[Any]:
    before = (slice(None),) * (attrs["axis"].i % x.ndim)
    return [x[(*before, index, ...)] for index in range(attrs["num"].i)]


OPS: dict[str, Callable[..., Any]] = {
    "Const": lambda attrs: tf.make_ndarray(attrs["value"].tensor),
    "Cast": _cast,
    **dict.fromkeys(["Identity", "EnsureShape", "CheckNumerics"], lambda _, x: x),
    "Shape": lambda _, x: static.of(x.shape),
    "ShapeN": lambda _, *xs: [static.of(x.shape) for x in xs],
    "Size": lambda _, x: static.of(math.prod(x.shape)),
    "Rank": lambda _, x: x.ndim,
    "Fill": lambda _, shape, value: _fill(listed(shape), value),
    "BroadcastTo": lambda _, x, shape: _fill(listed(shape), x),
    "ZerosLike": lambda _, x: _fill(x.shape, np.int8(0)),
    "OnesLike": lambda _, x: _fill(x.shape, np.int8(1)),
    "Range": _range,
    "Reshape": _moving(lambda xp, _, x, shape: xp.reshape(x, shape)),
    "ExpandDims": _moving(lambda xp, _, x, axis: xp.expand_dims(x, axis)),
    "Transpose": _moving(lambda xp, _, x, order: xp.transpose(x, order)),
    "ReverseV2": _moving(lambda xp, _, x, axes: xp.flip(x, axes)),
    "Tile": _moving(_tile),
    "Squeeze": _squeeze,
    "Pack": lambda attrs, *parts: _joining(np.stack, parts, attrs["axis"].i),
    "ConcatV2": lambda _, *parts: _joining(np.concatenate, parts[:-1], listed(parts[-1])),
    "Unpack": _unpack,
    "Split": lambda attrs, axis, x: _split(
        x, [x.shape[listed(axis)] // attrs["num_split"].i] * attrs["num_split"].i, listed(axis)
    ),
    "SplitV": lambda _, x, sizes, axis: _split(x, listed(sizes), listed(axis)),
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "StridedSliceGrad": _strided_slice_grad,
    "GatherV2": _gather,
    "Where": lambda _, x: np.argwhere(x) if static.is_concrete(x) else padding.nonzero(traced(x)),
    "DynamicStitch": _stitch,
    "InvertPermutation": lambda _, order: np.argsort(listed(order)),
    "BroadcastArgs": lambda _, a, b: static.of(
        jnp.broadcast_shapes(*(tuple(listed(s)) for s in (a, b)))
    ),
    "BroadcastGradientArgs": _broadcast_gradient_axes,
    "ConcatOffset": _concat_offsets,
    **dict.fromkeys(["Add", "AddV2"], _arithmetic(np.add, operator.add)),
    "Sub": _arithmetic(np.subtract, operator.sub),
    "Mul": _arithmetic(np.multiply, operator.mul),
    "Neg": _arithmetic(np.negative, operator.neg),
    "FloorDiv": _arithmetic(np.floor_divide, operator.floordiv),
    "FloorMod": _arithmetic(np.remainder, operator.mod),
    "Maximum": _arithmetic(np.maximum, of_jax.max_dim),
    "Minimum": _arithmetic(np.minimum, of_jax.min_dim),
    "Equal": _arithmetic(np.equal),
    "NotEqual": _arithmetic(np.not_equal),
    "Less": _arithmetic(np.less),
    "LessEqual": _arithmetic(np.less_equal),
    "Greater": _arithmetic(np.greater),
    "GreaterEqual": _arithmetic(np.greater_equal),
    "LogicalAnd": _arithmetic(np.logical_and),
    "LogicalOr": _arithmetic(np.logical_or),
    "LogicalNot": _arithmetic(np.logical_not),
    "SelectV2": _arithmetic(np.where),
    "Sum": _reduction(np.sum),
    "Prod": _reduction(np.prod),
    "Max": _reduction(np.max),
    "Min": _reduction(np.min),
    "All": _reduction(np.all),
    "Any": _reduction(np.any),
}
