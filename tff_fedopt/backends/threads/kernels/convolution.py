"""A convolution's gradients, from an upstream gradient that is mostly zero."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels.patches import add_patches
from tff_fedopt.support.internals.c_api import array, op, own_zeros


def gradients(images: tf.Tensor, filters: tf.Tensor, upstream: tf.Tensor) -> list[tf.Tensor]:
    """Of the images and the filters, for strides of one and TensorFlow's padding, valid or same."""
    (rows, columns, depth, count), (_, height, width, _) = filters.shape, upstream.shape
    extra = height + rows - 1 - images.shape[1], width + columns - 1 - images.shape[2]
    padded = tf.pad(images, [[0, 0], *([n // 2, n - n // 2] for n in extra), [0, 0]])
    batch = tf.shape(images)[0]
    by_image, by_filter, *_ = _kernel(rows, columns * depth)(
        own_zeros([batch, *padded.shape[1:]], tf.float32),
        own_zeros([count, rows, columns, depth], tf.float32),
        padded,
        tf.transpose(filters, [3, 0, 1, 2]),
        tf.reshape(upstream, [batch, height, width, count]),
        tf.stack([batch, height, width, count, depth]),
    )
    cropped = tf.slice(by_image, [0, extra[0] // 2, extra[1] // 2, 0], [-1, *images.shape[1:]])
    return [cropped, tf.transpose(by_filter, [1, 2, 3, 0])]


@functools.cache
def _kernel(rows: int, run: int) -> Callable[..., list[tf.Tensor]]:
    """For patches of so many rows, each a `run` of adjacent numbers."""

    def convolution_gradients(_: Any, given: Any) -> None:
        by_image, by_filter = array(given, 0, np.float32), array(given, 1, np.float32)
        images, filters = array(given, 2, np.float32), array(given, 3, np.float32)
        upstream, sizes = array(given, 4, np.float32), array(given, 5, np.int32)
        batch, height, width, count, depth = sizes
        line, size, area = (width - 1) * depth + run, rows * run, height * width
        # The gradients that are not zero: of one pixel, and of each filter over one image.
        chosen, starts = np.empty(count, np.uint32), np.empty(count, np.int64)
        factors, lengths = np.empty(count, np.float32), np.empty(count, np.int64)
        indices, weights = np.empty((count, area), np.int64), np.empty((count, area), np.float32)
        for image in range(batch):
            lengths[:] = 0
            for y, x in np.ndindex(height, width):
                pixel = upstream[(image * area + y * width + x) * count :]
                place, found = (image * (height + rows - 1) + y) * line + x * depth, np.uint64(0)
                for index in range(count):  # without a branch, which could not be predicted
                    chosen[found] = index
                    found += np.uint64(pixel[index] != 0)
                for entry in range(found):
                    index = chosen[entry]
                    starts[entry], indices[index, lengths[index]] = index * size, place
                    factors[entry] = weights[index, lengths[index]] = pixel[index]
                    lengths[index] += 1
                add_patches(by_image[place:], line, filters, run, starts, factors, found, rows, run)
            for index, length in enumerate(lengths):
                total, at, by = by_filter[index * size :], indices[index], weights[index]
                add_patches(total, run, images, line, at, by, length, rows, run)

    return op(convolution_gradients, f"{rows}By{run}")
