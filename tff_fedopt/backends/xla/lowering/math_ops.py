"""The ops that tf2jax lacks, mostly gradients, or treats differently from TensorFlow's CPU.

Each takes the node's attributes, then its inputs.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax

from tff_fedopt.backends.xla.lowering import padding, philox
from tff_fedopt.backends.xla.lowering.array_ops import unwrapped
from tff_fedopt.backends.xla.lowering.padding import is_symbolic
from tff_fedopt.backends.xla.lowering.static import is_range, is_static, listed
from tff_fedopt.errors import LoweringError

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _channels(attrs: Any, x: Any) -> tuple[int, ...]:
    """The axes other than that of channels."""
    channel = x.ndim - 1 if attrs["data_format"].s.endswith(b"C") else 1
    return tuple(axis for axis in range(x.ndim) if axis != channel)


def _normalise(attrs: Any, x: Any, scale: Any, mean: Any, variance: Any) -> tuple[Any, Any, Any]:
    axes = _channels(attrs, x)
    if attrs["is_training"].b:
        mean = jnp.mean(x, axes)
        variance = jnp.mean(jnp.square(x - jnp.expand_dims(mean, axes)), axes)
    factor = jnp.expand_dims(scale * lax.rsqrt(variance + attrs["epsilon"].f), axes)
    return (x - jnp.expand_dims(mean, axes)) * factor, mean, variance


def _batch_norm(attrs: Any, x: Any, scale: Any, offset: Any, *running: Any) -> list[Any]:
    y, mean, variance = _normalise(attrs, x, scale, *running)
    reported = list(running)
    if attrs["is_training"].b:
        count = jnp.asarray(x.size // scale.size, x.dtype)
        reported = [mean, variance * count / jnp.maximum(count - 1, 1)]
        rate = attrs["exponential_avg_factor"].f
        if rate != 1:
            reported = [
                (1 - rate) * old + rate * new for old, new in zip(running, reported, strict=True)
            ]
    return [y + jnp.expand_dims(offset, _channels(attrs, x)), *reported, mean, variance, mean]


def _batch_norm_grad(
    attrs: Any, dy: Any, x: Any, scale: Any, mean: Any, variance: Any, _: Any
) -> Any:
    dx, dscale = jax.vjp(lambda x, s: _normalise(attrs, x, s, mean, variance)[0], x, scale)[1](dy)
    return [dx, dscale, jnp.sum(dy, _channels(attrs, x)), mean, mean]


def _cross_entropy(logits: Any, labels: Any) -> list[Any]:
    logs = jax.nn.log_softmax(logits)
    return [-jnp.sum(jnp.where(labels == 0, 0, labels * logs), -1), jnp.exp(logs) - labels]


def _sparse_cross_entropy(_: Any, logits: Any, labels: Any) -> list[Any]:
    classes = logits.shape[-1]
    loss, gradient = _cross_entropy(logits, jax.nn.one_hot(labels, classes, dtype=logits.dtype))
    return [jnp.where((labels >= 0) & (labels < classes), loss, jnp.nan), gradient]


def _at(x: Any, indices: Any) -> Any:
    return jnp.asarray(x).at[
        tuple(unwrapped(indices[..., axis]) for axis in range(indices.shape[-1]))
    ]


def _scatter(_: Any, indices: Any, x: Any, shape: Any) -> Any:
    shape = listed(shape)
    if indices.shape[1:] == (1,) and is_static(indices) and is_range(indices[:, 0], shape[0]):
        return x
    return _at(jnp.zeros(shape, x.dtype), indices).add(x)


def _segment_sum(_: Any, data: Any, segments: Any, count: Any) -> Any:
    total = jnp.zeros((listed(count), *data.shape[segments.ndim :]), data.dtype)
    return total.at[unwrapped(segments)].add(data)


def _bincount(attrs: Any, values: Any, size: Any, weights: Any) -> Any:
    def count(row: Any, amounts: Any) -> Any:
        return _segment_sum(attrs, amounts, row, size)

    is_binary = "binary_output" in attrs and attrs["binary_output"].b
    if is_binary or 0 in weights.shape:
        weights = jnp.ones(values.shape, weights.dtype)
    by_row = "binary_output" in attrs and values.ndim == 2
    counts = (jax.vmap(count) if by_row else count)(values, weights)
    return counts > 0 if is_binary else counts


def _in_top_k(_: Any, scores: Any, targets: Any, k: Any) -> Any:
    """Ties count for the target, and a score that is not finite against it."""
    own = jnp.take_along_axis(scores, unwrapped(targets)[:, None], 1)
    return (jnp.sum(scores > own, 1) < k) & jnp.isfinite(scores).all(1) & ~jnp.isnan(own[:, 0])


def _diagonal(_: Any, x: Any, offset: Any = None, *__: Any) -> Any:
    if (x.ndim != 2 if offset is None else np.any(listed(offset))) or is_symbolic(x.shape[-1]):
        raise LoweringError("Only the main diagonal of a matrix of fixed size is taken.")
    return jnp.diagonal(x, 0, -2, -1)


def _sparse_product(attrs: Any, indices: Any, values: Any, shape: Any, dense: Any) -> Any:
    out, inner = (1, 0) if attrs["adjoint_a"].b else (0, 1)
    rows = jnp.take(dense.T if attrs["adjoint_b"].b else dense, indices[:, inner], axis=0)
    return _segment_sum(attrs, rows * values[:, None], indices[:, out], shape[out, ...])


def _accidental_hits(_: Any, true_classes: Any, candidates: Any) -> list[Any]:
    """Each example and candidate that is one of its classes, and the lowest logit."""
    hits = padding.nonzero((true_classes[:, :, None] == jnp.asarray(candidates)).any(1))
    return [hits[:, 0], hits[:, 1], jnp.full(hits.shape[:1], np.finfo(np.float32).min)]


def _sparse_to_dense(_: Any, indices: Any, shape: Any, values: Any, default: Any) -> Any:
    indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    return _at(jnp.full(listed(shape), default), indices).set(values)


def _dtype(attrs: Any) -> Any:
    return tf.as_dtype(attrs["dtype"].type).as_numpy_dtype


def _philox_only(algorithm: Any) -> None:
    if listed(algorithm) == tf.random.Algorithm.THREEFRY.value:
        raise LoweringError("It draws with ThreeFry.")


def _seeded(draw: Callable[..., Any]) -> Callable[..., Any]:
    def op(attrs: Any, shape: Any, seed: Any, *limits: Any) -> Any:
        return draw(listed(shape), *philox.key_and_counter(seed), *(limits or [_dtype(attrs)]))

    return op


def _keyed(draw: Callable[..., Any]) -> Callable[..., Any]:
    def op(attrs: Any, shape: Any, key: Any, counter: Any, algorithm: Any, *limits: Any) -> Any:
        _philox_only(algorithm)
        return draw(listed(shape), key, counter, *(limits or [_dtype(attrs)]))

    return op


_DRAWS: dict[str, Callable[..., Any]] = {
    "Uniform": philox.uniform,
    "Normal": philox.normal,
    "UniformInt": philox.integers,
}
OPS: dict[str, Callable[..., Any]] = {
    **{f"StatelessRandom{name}": _seeded(draw) for name, draw in _DRAWS.items()},
    **{f"StatelessRandom{name}V2": _keyed(draw) for name, draw in _DRAWS.items()},
    "StatelessRandomGetKeyCounter": lambda _, seed: list(philox.key_and_counter(seed)),
    "AddN": lambda _, first, *rest: sum(rest, first),
    "Mean": lambda attrs, x, axes: jnp.mean(
        x, tuple(listed(axes.reshape(-1))), keepdims=attrs["keep_dims"].b
    ),
    "MulNoNan": lambda _, x, y: jnp.where(y == 0, 0, x * y),
    "DivNoNan": lambda _, x, y: jnp.where(y == 0, 0, jnp.divide(x, y)),
    "Xlogy": lambda _, x, y: jax.scipy.special.xlogy(x, y),
    "IsNan": lambda _, x: jnp.isnan(x),
    "IsInf": lambda _, x: jnp.isinf(x),
    "Selu": lambda _, x: jax.nn.selu(x),
    "Softsign": lambda _, x: jax.nn.soft_sign(x),
    "Pad": lambda _, x, widths: jnp.pad(x, listed(widths)),
    "ReluGrad": lambda _, dy, x: dy * (x > 0),
    "Relu6Grad": lambda _, dy, x: dy * ((x > 0) & (x < 6)),
    "LeakyReluGrad": lambda attrs, dy, x: jnp.where(x > 0, dy, attrs["alpha"].f * dy),
    "EluGrad": lambda _, dy, y: jnp.where(y < 0, dy * (y + 1), dy),
    "SeluGrad": lambda _, dy, y: dy * jnp.where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
    "SoftplusGrad": lambda _, dy, x: dy * jax.nn.sigmoid(x),
    "SoftsignGrad": lambda _, dy, x: dy / jnp.square(1 + jnp.abs(x)),
    "SigmoidGrad": lambda _, y, dy: dy * y * (1 - y),
    "TanhGrad": lambda _, y, dy: dy * (1 - y * y),
    "SqrtGrad": lambda _, y, dy: dy / (2 * y),
    "RsqrtGrad": lambda _, y, dy: -dy * y**3 / 2,
    "ReciprocalGrad": lambda _, y, dy: -dy * y * y,
    "BiasAddGrad": lambda attrs, dy: jnp.sum(dy, _channels(attrs, dy)),
    "FusedBatchNormV3": _batch_norm,
    "FusedBatchNormGradV3": _batch_norm_grad,
    "SoftmaxCrossEntropyWithLogits": lambda _, logits, labels: _cross_entropy(logits, labels),
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
    "GatherNd": lambda _, x, indices: _at(x, indices).get(mode="fill"),
    "ScatterNd": _scatter,
    "TensorScatterUpdate": lambda _, x, indices, new: _at(x, indices).set(new),
    "TensorScatterAdd": lambda _, x, indices, more: _at(x, indices).add(more),
    "TensorScatterSub": lambda _, x, indices, less: _at(x, indices).add(-less),
    **dict.fromkeys(["Bincount", "DenseBincount"], _bincount),
    **dict.fromkeys(["DiagPart", "MatrixDiagPartV3"], _diagonal),
    "Bucketize": lambda attrs, x: jnp.sum(
        ~(x[..., None] < np.float32(attrs["boundaries"].list.f)), -1
    ),
    "ComputeAccidentalHits": _accidental_hits,
    "SparseToDense": _sparse_to_dense,
    "InTopKV2": _in_top_k,
    "UnsortedSegmentSum": _segment_sum,
    "SparseTensorDenseMatMul": _sparse_product,
}
