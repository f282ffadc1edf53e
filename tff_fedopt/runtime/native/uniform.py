"""TensorFlow's stateless uniform numbers, bit for bit, but several blocks at once."""

from typing import Any

import numba
import numpy as np
import tensorflow as tf

from tff_fedopt.graphs import philox
from tff_fedopt.runtime.native.ops import array, op

_mixed = numba.njit(inline="always")(philox.mixed)


def draw(known_shape: tf.TensorShape, shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    size = tf.cast(tf.reduce_prod(shape), tf.int32)
    blocks = tf.raw_ops.Empty(shape=[(size + 3) // 4 * 4], dtype=tf.float32)
    numbers, *_ = _uniform(blocks, *tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed))
    return tf.ensure_shape(tf.reshape(numbers[:size], shape), known_shape)


@op
def _uniform(_: Any, given: Any) -> None:
    numbers, key, counter = (
        array(given, 0, np.float32),
        array(given, 1, np.uint32),
        array(given, 2, np.uint32),
    )
    keys, high = (
        (np.uint64(key[0]), np.uint64(key[1])),
        (np.uint64(counter[2]), np.uint64(counter[3])),
    )
    for block in range(len(numbers) // 4):  # the counter's low half starts at zero
        words = _mixed(
            np.uint64(np.uint32(block)), np.uint64(0), high[0], high[1], keys[0], keys[1]
        )
        for lane in range(4):
            numbers[4 * block + lane] = np.float32(
                np.int32(words[lane] & np.uint64(0x7FFFFF))
            ) * np.float32(2.0**-23)
