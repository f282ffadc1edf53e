"""Convolutions, pools and mirrored borders of any rank, and their gradients.

Each op takes the node's attributes, then its inputs.
"""

import functools
import itertools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tff_fedopt.backends.xla.lowering.static import listed
from tff_fedopt.support import checks
from tff_fedopt.support.internals.of_tensorflow import POOLING_TIE

SWITCH, FILTER_GRADIENTS = "TFF_FEDOPT_FILTER_GRADIENT", ("patches", "convolution")
"""Over a chunk of clients, the latter is a grouped convolution whose window is the whole image."""
_MOST_SHIFTS = 49
"""A window with more places is not written out as a slice for each."""


class _Window:
    """How an op with `attrs` slides a window of `size` over `x`, which has its channels last."""

    def __init__(self, attrs: Any, x: Any, size: Sequence[int] | None = None):
        self._channels_first = attrs["data_format"].s.startswith(b"NC")
        self.x = jnp.moveaxis(x, 1, -1) if self._channels_first else jnp.asarray(x)
        spatial = slice(2, None) if self._channels_first else slice(1, -1)

        def by_axis(name: str) -> list[int]:
            return list(attrs[name].list.i)[spatial] if name in attrs else []

        self.size, self.strides = list(size or by_axis("ksize")), by_axis("strides")
        self.dilations = by_axis("dilations") or [1] * len(self.size)
        self._spans = [(n - 1) * d + 1 for n, d in zip(self.size, self.dilations, strict=True)]
        if (padding := attrs["padding"].s.decode()) == "EXPLICIT":
            self.pads = list(itertools.batched(attrs["explicit_paddings"].list.i, 2, strict=True))[
                spatial
            ]
        else:
            self.pads = lax.padtype_to_pads(self.x.shape[1:-1], self._spans, self.strides, padding)

    def shifted(self, fill: Any) -> list[Any]:
        """For each place in the window, what it sees at each place of the result."""
        pads = [(0, 0, 0), *((*pair, 0) for pair in self.pads), (0, 0, 0)]
        x = lax.pad(self.x, jnp.asarray(fill, self.x.dtype), pads)
        axes = zip(x.shape[1:-1], self._spans, self.dilations, self.strides, strict=True)
        cuts = [
            [slice(at, at + length - span + 1, stride) for at in range(0, span, dilation)]
            for length, span, dilation, stride in axes
        ]
        return [
            lax.slice(
                x,
                [0, *(c.start for c in cut), 0],
                [x.shape[0], *(c.stop for c in cut), x.shape[-1]],
                [1, *self.strides, 1],
            )
            for cut in itertools.product(*cuts)
        ]

    def reduced(self, x: Any, neutral: Any = 0.0, function: Any = lax.add) -> Any:
        size = (1, *self.size, 1)
        strides = (1, *self.strides, 1)
        pads = [(0, 0), *self.pads, (0, 0)]
        return lax.reduce_window(x, np.asarray(neutral, x.dtype), function, size, strides, pads)

    def restored(self, y: Any) -> Any:
        return jnp.moveaxis(y, -1, 1) if self._channels_first else y


def _convolution(attrs: Any, x: Any, kernel: Any, *, by_patches: bool = False) -> Any:
    window, axes = _Window(attrs, x, kernel.shape[:-2]), "DHW"[2 - kernel.ndim :]
    groups = window.x.shape[-1] // kernel.shape[-2]
    if by_patches and groups == 1 and math.prod(window.size) <= _MOST_SHIFTS:
        patches = jnp.concatenate(window.shifted(0), -1)
        return window.restored(patches @ kernel.reshape(-1, kernel.shape[-1]))
    names = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    y = lax.conv_general_dilated(
        window.x, kernel, window.strides, window.pads, None, window.dilations, names, groups
    )
    return window.restored(y)


def _depthwise(attrs: Any, x: Any, kernel: Any, *, by_patches: bool = False) -> Any:
    return _convolution(attrs, x, kernel.reshape(*kernel.shape[:-2], 1, -1), by_patches=by_patches)


def _max_pool(attrs: Any, x: Any) -> Any:
    """The first of equal values wins, and takes the gradient, as in TensorFlow's 2-D op."""
    window = _Window(attrs, x)
    lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype).min
    if math.prod(window.size) > _MOST_SHIFTS:
        return window.restored(window.reduced(window.x, lowest, lax.max))

    def larger(best: Any, other: Any) -> Any:
        return jnp.where((other > best) | jnp.isnan(other), other, best)

    return window.restored(functools.reduce(larger, window.shifted(lowest)))


def _average_pool(attrs: Any, x: Any) -> Any:
    window = _Window(attrs, x)
    counts = window.reduced(jnp.ones((1, *window.x.shape[1:-1], 1), x.dtype))
    return window.restored(window.reduced(window.x) / counts)


def pullback(function: Callable[[Any], Any], at: Any, gradient: Any) -> Any:
    return jax.vjp(function, jnp.asarray(at))[1](jnp.asarray(gradient))[0]


def _with_gradients(op: str, forward: Callable[..., Any], suffix: str = "") -> dict[str, Any]:
    def of_input(attrs: Any, shape: Any, kernel: Any, dy: Any) -> Any:
        zeros = jnp.zeros(listed(shape), dy.dtype)
        return pullback(lambda x: forward(attrs, x, kernel), zeros, dy)

    def of_kernel(attrs: Any, x: Any, shape: Any, dy: Any) -> Any:
        zeros = jnp.zeros(listed(shape), dy.dtype)
        way = os.environ.get(SWITCH, FILTER_GRADIENTS[0])
        checks.one_of(FILTER_GRADIENTS, **{SWITCH: way})
        return pullback(lambda k: forward(attrs, x, k, by_patches=way == "patches"), zeros, dy)

    return {
        op: forward,
        f"{op}BackpropInput{suffix}": of_input,
        f"{op}BackpropFilter{suffix}": of_kernel,
    }


def _max_pool_gradient(attrs: Any, x: Any, _: Any, dy: Any) -> Any:
    return pullback(functools.partial(_max_pool, attrs), x, dy)


def _volume_pool_gradient(attrs: Any, x: Any, y: Any, dy: Any) -> Any:
    def sum_of_maxima(values: Any) -> Any:
        window, total = _Window(attrs, values), jnp.zeros_like(y)
        for seen, value in zip(_Window(attrs, x).shifted(-np.inf), window.shifted(0), strict=True):
            is_maximum = jnp.abs(window.restored(seen) - y) < POOLING_TIE
            total += jnp.where(is_maximum, window.restored(value), 0)
        return total

    return pullback(sum_of_maxima, x, dy)


def _average_pool_gradient(attrs: Any, shape: Any, dy: Any) -> Any:
    zeros = jnp.zeros(listed(shape), dy.dtype)
    return pullback(functools.partial(_average_pool, attrs), zeros, dy)


def _mirror_pad(attrs: Any, x: Any, widths: Any) -> Any:
    return jnp.pad(x, listed(widths), attrs["mode"].s.decode().lower())


def _mirror_pad_gradient(attrs: Any, dy: Any, widths: Any) -> Any:
    shape = [length - sum(pair) for length, pair in zip(dy.shape, listed(widths), strict=True)]
    return pullback(lambda x: _mirror_pad(attrs, x, widths), jnp.zeros(shape, dy.dtype), dy)


OPS: dict[str, Callable[..., Any]] = {
    "MirrorPad": _mirror_pad,
    "MirrorPadGrad": _mirror_pad_gradient,
    **_with_gradients("Conv2D", _convolution),
    **_with_gradients("Conv3D", _convolution, "V2"),
    **_with_gradients("DepthwiseConv2dNative", _depthwise),
    **dict.fromkeys(["MaxPool", "MaxPool3D"], _max_pool),
    "MaxPoolGrad": _max_pool_gradient,
    "MaxPool3DGrad": _volume_pool_gradient,
    **dict.fromkeys(["AvgPool", "AvgPool3D"], _average_pool),
    **dict.fromkeys(["AvgPoolGrad", "AvgPool3DGrad"], _average_pool_gradient),
}
