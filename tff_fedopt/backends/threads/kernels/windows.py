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

from tff_fedopt.backends.threads.kernels import gathered
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_cache import borrowing

_PIXELS, _DEPTHWISE_PIXELS = 576, 64
"""Of the images taken at once: enough to repay packing the filters, and few to stay in a cache."""


@dataclasses.dataclass(frozen=True)
class Axis:
    """Output `i` reads the inputs `i * stride + taps`, which are zero outside `range(inputs)`."""

    inputs: int
    outputs: int
    stride: int
    taps: np.ndarray

    @property
    def padding(self) -> tuple[int, int]:
        reach = (self.outputs - 1) * self.stride + max(self.taps, default=0)
        return -min([0, *self.taps]), max(0, reach + 1 - self.inputs)

    def phases(self) -> list[tuple[Axis, np.ndarray]]:
        """The transpose, for each `input % stride`; with the taps that reach those inputs."""
        found = []
        for phase in range(min(self.stride, self.inputs)):
            (chosen,) = np.nonzero((phase - self.taps) % self.stride == 0)
            taps = (phase - self.taps[chosen]) // self.stride
            count = len(range(phase, self.inputs, self.stride))
            found.append((Axis(self.outputs, count, 1, taps), chosen))
        return found


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Of images with `channels` last. If `is_depthwise`, each channel has one filter of its own."""

    axes: Sequence[Axis]
    channels: int
    filters: int
    is_depthwise: bool

    def forward(self, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        product = self._product(images, kernel, is_transposed=False)
        return tf.reshape(product, [-1, *(axis.outputs for axis in self.axes), self.filters])

    def by_kernel(self, images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        last = [1] if self.is_depthwise else [self.filters]
        product = self._product(images, upstream, is_transposed=True)
        return tf.reshape(product, [*(len(axis.taps) for axis in self.axes), self.channels, *last])

    def by_images(self, kernel: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        sides, strides = zip(*((axis.inputs, axis.stride) for axis in self.axes), strict=True)
        pixels, taps = _numbered(*sides), _numbered(*kernel.shape[:2])
        by_tap = tf.reshape(kernel, [taps.size, self.channels, -1])
        parts, places = [], []
        for (y, (down, rows)), (x, (across, columns)) in itertools.product(
            *(enumerate(axis.phases()) for axis in self.axes)
        ):
            places.append(pixels[y :: strides[0], x :: strides[1]].ravel())
            chosen = tf.gather(by_tap, taps[np.ix_(rows, columns)].ravel())
            phase = Convolution([down, across], self.filters, self.channels, self.is_depthwise)
            part = phase.forward(upstream, tf.transpose(chosen, [0, 2, 1]))
            parts.append(tf.reshape(part, [-1, len(places[-1]), self.channels]))
        if len(parts) > 1:
            parts = [tf.gather(tf.concat(parts, 1), np.argsort(np.concatenate(places)), axis=1)]
        return tf.reshape(parts[0], [-1, *sides, self.channels])

    def _product(self, images: tf.Tensor, right: tf.Tensor, *, is_transposed: bool) -> tf.Tensor:
        (down, across), channels = self.axes, self.channels
        (top, bottom), (left, beyond) = down.padding, across.padding
        line, lines = (left + across.inputs + beyond) * channels, top + down.inputs + bottom
        steps = [np.arange(axis.outputs) * axis.stride for axis in self.axes]
        starts = np.add.outer(steps[0] * line, steps[1] * channels)
        taps = np.add.outer((down.taps + top) * line, (across.taps + left) * channels)
        offsets = np.add.outer(taps, np.arange(1 if self.is_depthwise else channels))
        frame = [down.inputs, lines * line, line, top * line + left * channels]
        return _windows(
            tf.constant([*frame, is_transposed, self.is_depthwise], tf.int64),
            *(tf.constant(table.ravel(), tf.int64) for table in (starts, offsets)),
            tf.reshape(images, [-1, across.inputs * channels]),
            tf.reshape(right, [-1, self.filters]),
            c_api.reason("The shapes in a convolution do not fit."),
            results=[[None, self.filters]],
        )[0]


def _numbered(*shape: int) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


@borrowing
def _frame(frames: Any, images: Any, height: int, size: int, line: int, corner: int) -> None:
    """Puts each image inside its border."""
    for row in range(len(images)):
        start = row // height * size + row % height * line + corner
        inside = frames[start:]
        for column in range(images.shape[1]):
            inside[column] = images[row, column]


@c_api.op
def _windows(_: Any, given: Any) -> None:
    height, size, line, corner, is_transposed, is_depthwise = c_api.matrix(given, 0, np.int64)[0]
    starts, offsets = c_api.matrix(given, 1, np.int64)[0], c_api.matrix(given, 2, np.int64)[0]
    images, right = c_api.matrix(given, 3, np.float32), c_api.matrix(given, 4, np.float32)
    count, area, width = len(images) // height, len(starts), right.shape[1]
    if len(images) % height or len(right) != (count * area if is_transposed else len(offsets)):
        return c_api.refuse(given, 5)
    # Memory is taken before the result is made, so that a lack of it fails the op.
    together = min(-(-(_DEPTHWISE_PIXELS if is_depthwise else _PIXELS) // area), max(count, 1))
    pixels = np.empty(together * area, np.int64)
    for image in range(together):
        for index in range(area):
            pixels[image * area + index] = image * size + starts[index]
    has_border = size != height * images.shape[1]
    frames = np.zeros(together * size * has_border, np.float32)
    room = gathered.room_for_blocks(len(right) * (not is_depthwise), width)
    numbers = gathered.table(len(pixels if is_transposed else offsets), width)
    columns = gathered.table(width, np.int64(1))
    flat = c_api.result(given, 0, (len(offsets) if is_transposed else count * area, width))
    if not len(flat):
        return None
    result = flat.reshape(-1, width)
    flat[: len(flat) * is_transposed] = 0
    for first in range(0, count, together):
        some = images[first * height : (first + together) * height]
        if has_border:
            _frame(frames, some, height, size, line, corner)
        data = frames if has_border else some.reshape(-1)
        own = pixels[: len(some) // height * area]
        part = slice(first * area, first * area + len(own))
        left = (data, offsets, own) if is_transposed else (data, own, offsets)
        total, terms = (result, right[part]) if is_transposed else (result[part], right[:])
        total.reshape(-1)[: total.size * (not is_transposed)] = 0
        if is_depthwise:
            gathered.add_product_by_column(total, left, terms)
        else:
            factor = terms.reshape(-1), numbers[: len(terms)], columns
            gathered.add_product(total[:, :width], np.float32(1), left, factor, room)
