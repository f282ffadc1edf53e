"""Convolutions of stride one in tiles, with fewer products: for 3 by 3, a half to a quarter.

A tile's window and the filter are each mapped to points. Each point is one matrix product over
the channels, and those are mapped back.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import as_strided

from tff_fedopt.backends.threads.kernels import frames, gathered, tiles
from tff_fedopt.backends.threads.kernels import winograd_rules as rules
from tff_fedopt.backends.threads.kernels.frames import Axis
from tff_fedopt.backends.threads.kernels.tiles import COLUMNS
from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import borrowing, helper

_LONGEST_FILTER = 5  # a longer one would round worse
_MAPPING_COST = 7  # in products, for each channel of a point
_FILTER_COST = 2  # in tiles of each image, for a usual batch
_MOST_COST = 0.88  # as a share of the plain convolution's
_TILES = 36  # taken at once
_BYTES, _LINE = 4, 16  # of a number, and the numbers in a cache line


def cheapest(axes: Sequence[Axis], channels: int, filters: int, *, is_local: bool) -> Tiled | None:
    """None if a plain convolution costs about as little."""
    is_compact = all(len(a.taps) and np.ptp(a.taps) < len(a.taps) <= _LONGEST_FILTER for a in axes)
    if not is_compact or min(channels, filters) < LANES or any(a.stride > 1 for a in axes):
        return None
    sides = [rules.LOCAL] if is_local else [rules.LOCAL, 4]
    choices = [Tiled(axes, channels, filters, side) for side in sides]
    best = min(choices, key=Tiled.cost)
    return best if best.cost() <= _MOST_COST else None


@dataclasses.dataclass(frozen=True)
class Tiled:
    axes: Sequence[Axis]
    channels: int
    filters: int
    side: int

    @property
    def points(self) -> int:
        return math.prod(len(rule.taps) for rule in self._rules())

    def cost(self) -> float:
        count = math.prod(axis.outputs for axis in self._tiles()) + _FILTER_COST
        mapping = _MAPPING_COST * (1 / self.channels + 1 / self.filters)
        plain = math.prod(axis.outputs * len(axis.taps) for axis in self.axes)
        return self.points * count * (1 + mapping) / plain

    def forward(self, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        points = self._mapped(kernel, rules.TAPS)
        found = self._product(images, points, is_transposed=False)
        whole = tf.reshape(found, [-1, *self._covered(), self.filters])
        return tf.slice(whole, [0] * 4, [-1, *(axis.outputs for axis in self.axes), -1])

    def by_kernel(self, images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        extra = [[0, n - axis.outputs] for n, axis in zip(self._covered(), self.axes, strict=True)]
        whole = tf.pad(upstream, [[0, 0], *extra, [0, 0]])
        found = self._product(images, whole, is_transposed=True)
        return self._mapped(found, rules.BY_TAPS)

    def _rules(self) -> list[rules.Rule]:
        return rules.rules_for([len(axis.taps) for axis in self.axes], self.side)

    def _tiles(self) -> list[Axis]:
        """With one output for each tile."""
        found = []
        for axis, rule in zip(self.axes, self._rules(), strict=True):
            side, window = len(rule.outputs), axis.taps.min() + np.arange(rule.inputs.shape[1])
            found.append(Axis(axis.inputs, -(-axis.outputs // side), side, window))
        return found

    def _covered(self) -> list[int]:
        return [axis.outputs * axis.stride for axis in self._tiles()]

    def _address(self, kind: int) -> int:
        return rules.compiled_map(*(len(axis.taps) for axis in self.axes), self.side, kind).address

    def _mapped(self, filters: tf.Tensor, kind: int) -> tf.Tensor:
        """From a matrix of weights for each tap to one for each point, or back."""
        down, across = (axis.taps - axis.taps.min() for axis in self.axes)
        # An image's gradient has its taps in reverse.
        order = [down[0] * len(across) + across[0]]
        order += [-len(across) if down[0] else len(across), -1 if across[0] else 1]
        grids = [[self.points, 0, len(self._rules()[1].taps), 1], [len(down) * len(across), *order]]
        return _map_filters(
            tf.constant(self._address(kind), tf.int64),
            tf.constant(grids if kind == rules.TAPS else grids[::-1], tf.int64),
            tf.reshape(filters, [-1, self.channels * self.filters]),
            c_api.reason(frames.MISFIT),
            results=[[None, self.channels * self.filters]],
        )[0]

    def _product(self, images: tf.Tensor, right: tf.Tensor, *, is_transposed: bool) -> tf.Tensor:
        (height, width), (down, across) = self._covered(), self._tiles()
        corners = frames.numbered(height, width)[:: down.stride, :: across.stride]
        kinds = rules.INPUTS, rules.BY_OUTPUTS if is_transposed else rules.OUTPUTS
        maps = list(map(self._address, kinds))
        sizes = [self.channels, self.points, len(self._rules()[1].taps), height * width, width]
        return _winograd(
            *frames.operands([down, across], images, self.channels, 1),
            tf.reshape(right, [-1, self.filters]),
            *(tf.constant(n, tf.int64) for n in ([*sizes, is_transposed], corners.ravel(), maps)),
            c_api.reason(frames.MISFIT),
            results=[[None, self.filters]],
        )[0]


@c_api.op
def _map_filters(_: Any, given: Any) -> None:
    """Each of the two grids is its size in rows, its first row, and its steps down and across."""
    grids, source = c_api.matrix(given, 1, np.int64), c_api.matrix(given, 2, np.float32)
    count = source.shape[1]
    if len(source) != grids[1, 0]:
        return c_api.refuse(given, 3)
    target = c_api.result(given, 0, (grids[0, 0], count))
    if len(target):
        written = target, grids[0, 1] * count, grids[0, 2] * count, grids[0, 3] * count
        read = source, grids[1, 1] * count, grids[1, 2] * count, grids[1, 3] * count
        rules.apply(c_api.flat(given, 0, np.int64)[0], written, read, count)


@helper
def _planes(points: int, width: int) -> np.ndarray:
    """A row for each point. An odd number of cache lines in each spreads them over a cache."""
    size = (-(-_TILES * width // _LINE) | 1) * _LINE
    rows = tiles.buffer(-(-points * size // COLUMNS))
    return rows.reshape(-1)[: points * size].reshape(points, size)


@borrowing
def _multiply(results: Any, zeros: Any, inputs: Any, panels: Any) -> None:
    """`results[tile, point] = inputs[tile, point] @ filters[point]`."""
    (data, by_tile, by_channel), (_, points, width) = inputs, results.shape
    channels = len(by_channel)
    for point in range(points):
        left = data[point], by_tile, by_channel
        for start in range(0, width, COLUMNS):
            right = panels[(start // COLUMNS * points + point) * channels :, :COLUMNS]
            own = results[:, point, start : start + COLUMNS]
            gathered.multiply_panel(own, zeros, np.float32(1), left, right)


@borrowing
def _multiply_back(by_filters: Any, inputs: Any, upstream: Any) -> None:
    """`by_filters[point] += inputs[:, point].T @ upstream[:, point]`."""
    (data, by_tile, by_channel), (points, _, width) = inputs, by_filters.shape
    for point in range(points):
        left = data[point], by_channel, by_tile[: len(upstream)]
        for start in range(0, width, COLUMNS):
            total = by_filters[point, :, start : start + COLUMNS]
            gathered.multiply_panel(total, total, np.float32(1), left, upstream[:, point, start:])


@c_api.op
def _winograd(_: Any, given: Any) -> None:
    frame, starts, offsets, images = frames.read(given)
    right, corners = c_api.matrix(given, 4, np.float32), c_api.flat(given, 6, np.int64)
    channels, points, across, area, breadth, is_transposed = c_api.flat(given, 5, np.int64)
    map_inputs, map_outputs = c_api.flat(given, 7, np.int64)
    (height, size, line, _), width = frame, right.shape[1]
    count, depth = len(images) // height, points * channels
    if len(images) % height or len(right) != (count * area if is_transposed else depth):
        return c_api.refuse(given, 8)
    together = min(-(-2 * _TILES // len(starts)), max(count, 1))
    borders = frames.room_for(together, frame, images)
    sources = frames.repeated(starts, together, size)
    places = frames.repeated(corners, together, area)
    padded = -(-width // LANES) * LANES
    of_inputs, of_outputs = _planes(points, channels), _planes(points, padded)
    inputs = of_inputs, gathered.table(_TILES, channels), gathered.table(channels, np.int64(1))
    input_step, output_step = of_inputs.shape[1], of_outputs.shape[1]
    strides = padded * _BYTES, output_step * _BYTES, _BYTES
    by_point = as_strided(of_outputs, (_TILES, points, padded), strides)
    zeros = gathered.repeated(np.zeros(COLUMNS, np.float32))
    panels = gathered.room_for(0 if is_transposed else depth, width)
    flat = c_api.result(given, 0, (depth if is_transposed else count * area, width))
    if not len(flat):
        return None
    if is_transposed:
        flat[:], pixels = 0, right.reshape(-1)
    else:
        gathered.pack(panels, gathered.of(right, np.bool_(False)))
        pixels = flat
    for first in range(0, count, together):
        some = images[first * height : (first + together) * height]
        data, total = frames.framed(borders, frame, some), len(some) // height * len(starts)
        blocks = -(-total // _TILES)
        for block in range(blocks):
            top = block * total // blocks
            own = by_point[: (block + 1) * total // blocks - top]
            for tile in range(len(own)):
                window = data, sources[top + tile] + offsets[0], line, channels
                mapped = of_inputs, tile * channels, across * input_step, input_step
                rules.apply(map_inputs, mapped, window, channels)
            if not is_transposed:
                _multiply(own, zeros, inputs, panels)
            for tile in range(len(own)):
                corner = (first * area + places[top + tile]) * width
                plain = pixels, corner, breadth * width, width
                mapped = of_outputs, tile * padded, across * output_step, output_step
                if is_transposed:
                    rules.apply(map_outputs, mapped, plain, width)
                else:
                    rules.apply(map_outputs, plain, mapped, width)
            if is_transposed:
                _multiply_back(flat.reshape(points, channels, width), inputs, own)
