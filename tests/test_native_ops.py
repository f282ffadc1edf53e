"""The CPU backend's compiled loops, against the TensorFlow ops that they stand in for."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_fedopt.runtime.native import convolution, uniform
from tff_fedopt.runtime.rewrites import pools


def in_a_loop(function, *specs):
    """Only loops are rewritten."""

    def program(arrays):
        first = [tf.zeros_like(result) for result in function(*arrays)]
        return tf.while_loop(
            lambda *_: True, lambda *_: function(*arrays), first, maximum_iterations=1
        )

    return tff.tensorflow.computation(program, specs)


def pooled_gradients(padding="VALID", strides=1, dilations=1, pool=2, relu=False):
    def gradients(images, filters):
        with tf.GradientTape() as tape:
            tape.watch([images, filters])
            value = tf.nn.conv2d(images, filters, strides, padding, dilations=dilations)
            value = tf.nn.max_pool2d(tf.nn.relu(value) if relu else value, 2, pool, "SAME")
            loss = tf.reduce_sum(tf.sin(value))
        return tape.gradient(loss, [images, filters])

    return gradients


def check_gradients(function, image_shape, filter_shape, batches):
    """Gives whether the zeros were skipped."""
    rng = np.random.default_rng(0)
    computation = in_a_loop(
        function,
        tff.TensorType(np.float32, [None, *image_shape]),
        tff.TensorType(np.float32, filter_shape),
    )
    with (
        mock.patch.object(pools, "_FEWEST_PRODUCTS", 0),
        mock.patch.object(convolution, "gradients", wraps=convolution.gradients) as skipping,
    ):
        for batch in batches:
            arrays = [
                rng.normal(size=s).astype("f") / 4 for s in ([batch, *image_shape], filter_shape)
            ]
            assert_close(computation(arrays), function(*map(tf.constant, arrays)), 1e-4)
    return skipping.called


@settings(max_examples=10)
@given(
    st.sampled_from([(3, 3, 16), (2, 1, 48)]),  # each is compiled
    st.tuples(st.integers(3, 9), st.integers(3, 9)),
    st.integers(1, 20),
    st.sampled_from(["VALID", "SAME"]),
    st.booleans(),
)
def test_a_pooled_convolutions_gradients_are_tensorflows(patch, size, count, padding, relu):
    function = pooled_gradients(padding, relu=relu)
    assert check_gradients(function, [*size, patch[2]], [*patch, count], [3, 1])


@pytest.mark.parametrize(
    ("options", "depth"),
    [
        ({"strides": 2}, 16),
        ({"pool": 1}, 16),
        ({"padding": [[0, 0], [2, 0], [0, 1], [0, 0]]}, 16),
        ({}, 8),
    ],
)
def test_other_convolutions_are_left_to_tensorflow(options, depth):
    assert not check_gradients(pooled_gradients(**options), [8, 7, depth], [3, 3, depth, 5], [2])


def test_the_gradients_of_two_convolutions_under_one_pool_are_not_mixed_up():
    def gradients(images, filters):
        fixed_images, fixed_filters = images[:, 1:-1, 1:-1] * 2, filters[:1, :1] * 2
        with tf.GradientTape() as tape:
            tape.watch([images, filters])
            value = tf.nn.conv2d(fixed_images, filters, 1, "SAME")
            value += tf.nn.conv2d(images[:, 2:, 2:], fixed_filters, 1, "SAME")
            loss = tf.reduce_sum(tf.sin(tf.nn.max_pool2d(value, 2, 2, "SAME")))
        return tape.gradient(loss, [images, filters])

    assert not check_gradients(gradients, [8, 8, 16], [3, 3, 16, 5], [2])


def test_uniform_numbers_are_tensorflows_bit_for_bit():
    def draw(like, seed):
        return [
            tf.raw_ops.StatelessRandomUniform(shape=tf.shape(like), seed=seed, dtype=tf.float32)
        ]

    computation = in_a_loop(
        draw, tff.TensorType(np.float32, [None, 4001]), tff.TensorType(np.int64, [2])
    )
    seeds = np.random.default_rng(0).integers(-(2**63), 2**63, size=(5, 2))
    with mock.patch.object(uniform, "draw", wraps=uniform.draw) as ours:
        for rows, seed in enumerate(seeds):
            like = np.zeros((rows, 4001), "f")
            assert_identical(computation((like, seed)), draw(like, seed))
    assert ours.called
