"""Convolutions and their gradients, each as a product with an image's windows, read in place.

oneDNN compiles each convolution anew for every size of batch, and copies it into its own layout.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels import frames, gathered, lanes, winograd
from tff_fedopt.backends.threads.kernels.contractions import contract
from tff_fedopt.backends.threads.kernels.frames import Axis
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import borrowing

_PIXELS, _DEPTHWISE_PIXELS = 576, 64
"""Of the images taken at once: enough to repay packing the filters, and few to stay in a cache."""
_COPIED_CHANNELS = 16  # at once


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Of images with `channels` last. If `is_depthwise`, each channel has one filter of its own."""

    axes: Sequence[Axis]
    channels: int
    filters: int
    is_depthwise: bool
    is_local: bool
    """Each result must come from its own window alone, and not take on its neighbours' rounding."""

    def forward(self, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        product = self._product(images, kernel, is_transposed=False)
        return tf.reshape(product, [-1, *(axis.outputs for axis in self.axes), self.filters])

    def by_kernel(self, images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        last = [1] if self.is_depthwise else [self.filters]
        product = self._product(images, upstream, is_transposed=True)
        return tf.reshape(product, [*(len(axis.taps) for axis in self.axes), self.channels, *last])

    def by_images(self, kernel: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        sides, strides = zip(*((axis.inputs, axis.stride) for axis in self.axes), strict=True)
        pixels, taps = frames.numbered(*sides), frames.numbered(*kernel.shape[:2])
        by_tap = tf.reshape(kernel, [taps.size, self.channels, -1])
        parts, places = [], []
        for (y, (down, rows)), (x, (across, columns)) in itertools.product(
            *(enumerate(axis.phases()) for axis in self.axes)
        ):
            places.append(pixels[y :: strides[0], x :: strides[1]].ravel())
            own = taps[np.ix_(rows, columns)].ravel()
            chosen = by_tap if len(own) == taps.size else tf.gather(by_tap, own)
            phase = dataclasses.replace(
                self, axes=[down, across], channels=self.filters, filters=self.channels
            )
            parts.append(phase._forward_transposed(upstream, chosen))
        if len(parts) > 1:
            bounds = np.cumsum([0, *map(len, places)])
            tables = (tf.constant(table, tf.int64) for table in (bounds, np.concatenate(places)))
            parts = _interleave(*tables, *parts, results=[[None, self.channels]])
        return tf.reshape(parts[0], [-1, *sides, self.channels])

    def _forward_transposed(self, images: tf.Tensor, by_tap: tf.Tensor) -> tf.Tensor:
        is_pointwise = all(a.inputs == a.outputs and a.taps.tolist() == [0] for a in self.axes)
        if self.is_depthwise or not is_pointwise:
            return self.forward(images, tf.transpose(by_tap, [0, 2, 1]))
        pixels, weights = (tf.reshape(t, [-1, self.channels]) for t in (images, by_tap))
        product = contract("pc", "fc", "pf", pixels, weights)
        return tf.reshape(product, [-1, *(axis.outputs for axis in self.axes), self.filters])

    def _product(self, images: tf.Tensor, right: tf.Tensor, *, is_transposed: bool) -> tf.Tensor:
        shapes = self.axes, self.channels, self.filters
        if not self.is_depthwise and (tiled := winograd.cheapest(*shapes, is_local=self.is_local)):
            return (tiled.by_kernel if is_transposed else tiled.forward)(images, right)
        run = 1 if self.is_depthwise else self.channels
        return _windows(
            *frames.operands(self.axes, images, self.channels, run),
            tf.reshape(right, [-1, self.filters]),
            tf.constant([is_transposed, self.is_depthwise], tf.int64),
            c_api.reason(frames.MISFIT),
            results=[[None, self.filters]],
        )[0]


@dataclasses.dataclass(frozen=True)
class Multiplied:
    """A depthwise convolution with `count` filters for each channel, as one on as many copies."""

    single: Convolution
    count: int

    def forward(self, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return self.single.forward(self._copied(images), kernel)

    def by_kernel(self, images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        found = self.single.by_kernel(self._copied(images), upstream)
        return tf.reshape(found, [*found.shape[:2], -1, self.count])

    def by_images(self, kernel: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        found = self.single.by_images(kernel, upstream)
        total = _in_runs(found, self._copier().T)
        return tf.reshape(total, [-1, *found.shape[1:3], self.single.channels // self.count])

    def _copier(self) -> np.ndarray:
        """TensorFlow's gathers and short sums take up to ten times as long as a product with it."""
        run = math.gcd(self.single.channels // self.count, _COPIED_CHANNELS)
        return np.eye(run, dtype=np.float32).repeat(self.count, 1)

    def _copied(self, images: tf.Tensor) -> tf.Tensor:
        return _in_runs(images, self._copier())


def _in_runs(values: tf.Tensor, matrix: np.ndarray) -> tf.Tensor:
    return tf.reshape(values, [-1, len(matrix)]) @ matrix


@c_api.op
def _windows(_: Any, given: Any) -> None:
    frame, starts, offsets, images = frames.read(given)
    right = c_api.matrix(given, 4, np.float32)
    is_transposed, is_depthwise = c_api.flat(given, 5, np.int64)
    (height, size, _, _), area, width = frame, len(starts), right.shape[1]
    count = len(images) // height
    if len(images) % height or len(right) != (count * area if is_transposed else len(offsets)):
        return c_api.refuse(given, 6)
    # Memory is taken before the result is made, so that a lack of it fails the op.
    together = min(-(-(_DEPTHWISE_PIXELS if is_depthwise else _PIXELS) // area), max(count, 1))
    pixels = frames.repeated(starts, together, size)
    borders = frames.room_for(together, frame, images)
    room = gathered.room_for_blocks(0 if is_depthwise else len(right), width)
    zeros = gathered.repeated(np.zeros(width, np.float32))
    rows, columns = gathered.of(right[: max(len(pixels), len(offsets))], np.bool_(False))[1:]
    flat = c_api.result(given, 0, (len(offsets) if is_transposed else count * area, width))
    if not len(flat):
        return None
    result = flat.reshape(-1, width)
    if not count:
        flat[:] = 0
    for first in range(0, count, together):
        some = images[first * height : (first + together) * height]
        data, own = frames.framed(borders, frame, some), pixels[: len(some) // height * area]
        part = slice(first * area, first * area + len(own))
        if is_transposed:
            total, left, terms = result[:, :width], (data, offsets, own), right[part]
        else:
            total, left, terms = result[part, :width], (data, own, offsets), right
        base = total if is_transposed and first else zeros
        if is_depthwise:
            gathered.multiply_by_column(total, base, left, terms)
        else:
            factor = terms.reshape(-1), rows[: len(terms)], columns
            gathered.multiply(total, base, np.float32(1), left, factor, room)


@borrowing
def _put(images: Any, area: int, places: Any, rows: Any) -> None:
    for image in range(len(images) // area):
        for index in range(len(places)):
            target, source = image * area + places[index], image * len(places) + index
            lanes.copy(images[target], rows[source])


@c_api.op
def _interleave(_: Any, given: Any) -> None:
    """Part `i` has the pixels `places[bounds[i] : bounds[i + 1]]` of each image."""
    bounds, places = c_api.flat(given, 0, np.int64), c_api.flat(given, 1, np.int64)
    count, _, _, channels = c_api.shape(given, 2)
    images = c_api.result(given, 0, (count * len(places), channels)).reshape(-1, channels)
    for part in range(len(bounds) - 1 if len(images) else 0):
        rows = c_api.flat(given, 2 + part, np.float32).reshape(-1, channels)
        _put(images, len(places), places[bounds[part] : bounds[part + 1]], rows)
