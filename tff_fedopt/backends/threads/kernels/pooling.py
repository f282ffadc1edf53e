"""Max-pooling and its gradient, along the channels."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels.frames import Axis
from tff_fedopt.backends.threads.kernels.lanes import if_below, load, maximum, store
from tff_fedopt.backends.threads.kernels.vectors import LANES, compiled
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_cache import borrowing

_MISFIT = "The shapes in a pooling do not fit."


@dataclasses.dataclass(frozen=True)
class MaxPool:
    axes: Sequence[Axis]
    channels: int

    def forward(self, images: tf.Tensor) -> tf.Tensor:
        found = _maxima(*self._operands(images), results=[[None, self.channels]])[0]
        return tf.reshape(found, [-1, *(axis.outputs for axis in self.axes), self.channels])

    def by_images(self, images: tf.Tensor, maxima: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        """Of equal values in a window, the first has the gradient."""
        rows = (tf.reshape(tensor, [-1, self.channels]) for tensor in (maxima, upstream))
        found = _maxima_back(*self._operands(images), *rows, results=[[None, self.channels]])[0]
        return tf.reshape(found, [-1, *(axis.inputs for axis in self.axes), self.channels])

    def _operands(self, images: tf.Tensor) -> list[tf.Tensor]:
        """The first has each window's pixels. A tap outside the image repeats the nearest."""
        pixels = np.zeros((1, 1), np.int64)
        for axis in self.axes:
            own = np.add.outer(np.arange(axis.outputs) * axis.stride, axis.taps)
            grid = np.add.outer(pixels * axis.inputs, own.clip(0, axis.inputs - 1))
            pixels = grid.swapaxes(1, 2).reshape(len(pixels) * len(own), -1)
        return [
            tf.constant(pixels),
            tf.reshape(images, [-1, math.prod(axis.inputs for axis in self.axes), self.channels]),
            c_api.reason(_MISFIT),
        ]


@compiled
def _images(given: Any) -> np.ndarray:
    count, area, channels = c_api.shape(given, 1)
    return c_api.flat(given, 1, np.float32).reshape(count, area, channels)


@borrowing
def _pool(maxima: Any, image: Any, windows: Any) -> None:
    for window in range(len(windows)):
        for column in range(0, image.shape[1], LANES):
            best = load(image, (windows[window, 0], column))
            for tap in range(1, windows.shape[1]):
                best = maximum(best, load(image, (windows[window, tap], column)))
            store(maxima, (window, column), best)


@borrowing
def _pool_back(by_image: Any, image: Any, windows: Any, maxima: Any, upstream: Any) -> None:
    for window in range(len(windows)):
        for column in range(0, image.shape[1], LANES):
            best, unclaimed = load(maxima, (window, column)), load(upstream, (window, column))
            for tap in range(windows.shape[1]):
                at = windows[window, tap], column
                value = load(image, at)
                store(by_image, at, load(by_image, at) + if_below(value, best, 0, unclaimed))
                unclaimed = if_below(value, best, unclaimed, 0)


@c_api.op
def _maxima(_: Any, given: Any) -> None:
    windows, images = c_api.matrix(given, 0, np.int64), _images(given)
    flat = c_api.result(given, 0, (len(images) * len(windows), images.shape[2]))
    maxima = flat.reshape(-1, len(windows), images.shape[2])
    for image in range(len(maxima)):
        _pool(maxima[image], images[image], windows)


@c_api.op
def _maxima_back(_: Any, given: Any) -> None:
    windows, images = c_api.matrix(given, 0, np.int64), _images(given)
    maxima, upstream = c_api.matrix(given, 3, np.float32), c_api.matrix(given, 4, np.float32)
    count, area, channels = images.shape
    if not len(maxima) == len(upstream) == count * len(windows):
        return c_api.refuse(given, 2)
    by_images = c_api.result(given, 0, (count * area, channels)).reshape(-1, area, channels)
    for image in range(len(by_images)):
        first, by_image = image * len(windows), by_images[image]
        by_image.reshape(-1)[:] = 0
        _pool_back(by_image, images[image], windows, maxima[first:], upstream[first:])
