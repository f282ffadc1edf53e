"""TensorFlow's stateless uniform numbers, bit for bit, but several blocks at once."""

from typing import Any

import numba
import numpy as np
import tensorflow as tf

from tff_fedopt.graphs import philox
from tff_fedopt.support.internals.c_api import array, op

_mixed = numba.njit(inline="always")(philox.mixed)


def draw(known_shape: tf.TensorShape, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    size = tf.cast(tf.reduce_prod(shape), tf.int32)
    blocks = tf.raw_ops.Empty(shape=[(size + 3) // 4 * 4], dtype=tf.float32)
    numbers, *_ = _uniform(blocks, *tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed))
    return tf.ensure_shape(tf.reshape(numbers[:size], shape), known_shape)


@op
def _uniform(_: Any, given: Any) -> None:
    numbers = array(given, 0, np.float32)
    key_0, key_1 = array(given, 1, np.uint64).view(np.uint32).astype(np.uint64)
    b, c, d = array(given, 2, np.uint64).view(np.uint32)[1:].astype(np.uint64)
    for block in range(len(numbers) // 4):  # the counter's first word starts at zero
        words = _mixed(np.uint64(np.uint32(block)), b, c, d, key_0, key_1)
        for lane in range(4):
            mantissa = np.int32(words[lane] & np.uint64(0x7FFFFF))
            numbers[4 * block + lane] = np.float32(mantissa) * np.float32(2.0**-23)
