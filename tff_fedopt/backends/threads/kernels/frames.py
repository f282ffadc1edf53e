"""Images inside borders of zeros, so that every window of a convolution is read alike."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import borrowing, helper

MISFIT = "The shapes in a convolution do not fit."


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


def numbered(*shape: int) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def operands(axes: Sequence[Axis], images: tf.Tensor, channels: int, run: int) -> list[tf.Tensor]:
    """An op's first four: the frame, the windows' starts in it, offsets from those, and the images.

    The offsets are of the first `run` channels at each tap.
    """
    down, across = axes
    (top, bottom), (left, beyond) = down.padding, across.padding
    line, lines = (left + across.inputs + beyond) * channels, top + down.inputs + bottom
    steps = [np.arange(axis.outputs) * axis.stride for axis in axes]
    taps = np.add.outer((down.taps + top) * line, (across.taps + left) * channels)
    tables = (
        [down.inputs, lines * line, line, top * line + left * channels],
        np.add.outer(steps[0] * line, steps[1] * channels),
        np.add.outer(taps, np.arange(run)),
    )
    rows = tf.reshape(images, [-1, across.inputs * channels])
    return [*(tf.constant(np.ravel(table), tf.int64) for table in tables), rows]


@helper
def read(given: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """In an op, its `operands`."""
    height, size, line, corner = c_api.flat(given, 0, np.int64)
    starts, offsets = c_api.flat(given, 1, np.int64), c_api.flat(given, 2, np.int64)
    return (height, size, line, corner), starts, offsets, c_api.matrix(given, 3, np.float32)


@helper
def repeated(places: np.ndarray, count: int, step: int) -> np.ndarray:
    """`places`, and again `step` further on, `count` times."""
    table = np.empty(count * len(places), np.int64)
    for turn in range(count):
        for index, place in enumerate(places):
            table[turn * len(places) + index] = turn * step + place
    return table


@helper
def room_for(count: int, frame: Any, images: np.ndarray) -> np.ndarray:
    """Empty frames; or none, if the images need no border."""
    height, size, _, _ = frame
    return np.zeros(0 if size == height * images.shape[1] else count * size, np.float32)


@helper
def framed(room: np.ndarray, frame: Any, images: np.ndarray) -> np.ndarray:
    if not len(room):
        return images.reshape(-1)
    _fill(room, frame, images)
    return room


@borrowing
def _fill(room: np.ndarray, frame: Any, images: np.ndarray) -> None:
    height, size, line, corner = frame
    for row in range(len(images)):
        inside = room[row // height * size + row % height * line + corner :]
        for column in range(images.shape[1]):
            inside[column] = images[row, column]
