"""The CPU backend's compiled loops, against the TensorFlow ops that they stand in for."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical, computed, normal
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tff_fedopt.backends.threads.kernels import cross_entropy, products, uniform, vectors


def in_a_loop(function, *specs):
    """Only loops are rewritten."""

    def program(arrays):
        first = [tf.zeros_like(result) for result in function(*arrays)]
        return tf.while_loop(
            lambda *_: True, lambda *_: function(*arrays), first, maximum_iterations=1
        )

    return tff.tensorflow.computation(program, specs)


@pytest.mark.parametrize("op", [tf.raw_ops.StatelessRandomUniform, tf.random.stateless_uniform])
def test_uniform_numbers_are_tensorflows_bit_for_bit(op):
    def draw(like, seed):
        return [op(shape=tf.shape(like), seed=seed, dtype=tf.float32)]

    computation = in_a_loop(
        draw, tff.TensorType(np.float32, [None, 4001]), tff.TensorType(np.int64, [2])
    )
    seeds = np.random.default_rng(0).integers(-(2**63), 2**63, size=(5, 2))
    with mock.patch.object(uniform, "draw", wraps=uniform.draw) as ours:
        for rows, seed in enumerate(seeds):
            like = np.zeros((rows, 4001), "f")
            assert_identical(computation((like, seed)), draw(like, seed))
    assert ours.called


_SIZES = st.one_of(st.integers(0, 20), st.integers(0, 300))


@settings(max_examples=150)
@given(st.tuples(_SIZES, _SIZES, _SIZES), st.tuples(*[st.booleans()] * 4))
@example((500, 520, 4100), (False,) * 4)
@example((20, 200, 4100), (False,) * 4)
def test_a_product_is_numpys_and_leaves_its_inputs_alone(sizes, choices):
    (rows, depth, columns), (flip_left, flip_right, subtract, is_bias) = sizes, choices
    left, right, base = normal((rows, depth), (depth, columns), (rows, columns)[is_bias:])
    arrays = left.T if flip_left else left, right.T if flip_right else right, base

    def product(*fed):
        inputs = [tensor * 1 for tensor in fed]
        flips = flip_left, flip_right
        return products.multiply_add(*inputs, 0.25, transposes=flips, subtract=subtract), inputs

    in_place = computed(lambda *fed: product(*fed)[0], arrays)
    apart, after = computed(product, arrays)
    assert_close([apart], [base + (-0.25 if subtract else 0.25) * (left.astype("d") @ right)], 3e-5)
    assert_identical([in_place, after], [apart, arrays])


def dense_step(x, w, b):
    """Gives an old weight too, which must not have been written over."""
    dy = tf.tanh(tf.nn.bias_add(x @ w, b))
    dx = tf.matmul(dy, w, transpose_b=True)
    return [x - dx / 50, w - 0.01 * tf.matmul(x, dy, transpose_a=True), b + w[0]]


def factorisation_step(x, u, v):
    """Each update reads the other's matrix."""
    return [x, u - 0.01 * (x @ v), v - 0.01 * tf.matmul(x, u, transpose_a=True)]


@pytest.mark.parametrize(
    ("step", "shapes", "compiled"),
    [
        (dense_step, [(7, 650), (650, 62), (62,)], 3),
        (dense_step, [(1, 650), (650, 62), (62,)], 3),  # the result is the size of the bias
        (dense_step, [(7, 4000), (4000, 30), (30,)], 0),
        (factorisation_step, [(201, 203), (201, 205), (203, 205)], 2),
    ],
)
def test_a_loops_large_products_are_compiled(step, shapes, compiled):
    def program(arrays):
        return tf.while_loop(lambda *_: True, step, list(arrays), maximum_iterations=3)

    arrays = [array / 8 for array in normal(*shapes)]
    computation = tff.tensorflow.computation(
        program, tuple(tff.TensorType(np.float32, shape) for shape in shapes)
    )
    with mock.patch.object(products, "multiply_add", wraps=products.multiply_add) as ours:
        assert_close(computation(arrays), step(*step(*step(*map(tf.constant, arrays)))), 1e-4)
    assert ours.call_count == compiled
    assert_identical(arrays, [array / 8 for array in normal(*shapes)])


def test_a_product_of_shapes_that_do_not_fit_is_refused():
    computation = in_a_loop(
        lambda x, y: [tf.matmul(x, y, transpose_a=True)],
        *[tff.TensorType(np.float32, [None, 200])] * 2,
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="shapes in a product do not fit"):
        computation(normal((3, 200), (4, 200)))


def run_cross_entropy(logits, labels):
    def of(fed):
        return cross_entropy.with_gradient(
            tf.constant(logits), tf.compat.v1.placeholder_with_default(fed, [None])
        )

    return computed(of, [np.asarray(labels, np.int32)])


@given(st.integers(0, 5), st.integers(1, 130), st.sampled_from([0.1, 5, 100, 1e6]))
@example(2, 10004, 3)
def test_cross_entropy_is_that_of_the_formula(rows, classes, spread):
    logits = normal((rows, classes))[0] * np.float32(spread)
    labels = np.random.default_rng(0).integers(classes, size=rows)
    shifted = logits.astype("d") - logits.max(1, keepdims=True)
    logs = shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    chosen = np.arange(classes) == labels[:, None]
    losses, gradients = run_cross_entropy(logits, labels)
    assert_close([losses, gradients], [-logs[chosen], np.exp(logs) - chosen], 1e-6)
    np.testing.assert_allclose(gradients[~chosen], np.exp(logs)[~chosen], rtol=1e-5, atol=1e-37)


def test_cross_entropy_takes_infinities_and_nan_as_tensorflow_does():
    logits, labels = normal((6, 19))[0], [0, 0, 0, 0, 0, 18]
    logits[0, 5], logits[1, 0], logits[2, 17], logits[3, 18] = -np.inf, -np.inf, np.inf, np.nan
    logits[4] = -np.inf
    expected = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels)
    assert_close(run_cross_entropy(logits, labels), list(expected))


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 1000], r"range of \[0, 1000\)"), ([-1, 0], "outside the"), ([0], "as many labels as")],
)
def test_cross_entropy_names_bad_labels(labels, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run_cross_entropy(np.zeros((2, 1000), "f"), labels)


@pytest.mark.parametrize(("classes", "is_compiled"), [(1000, True), (10, False)])
def test_a_loops_cross_entropy_is_compiled_for_many_classes(classes, is_compiled):
    def function(logits, labels):
        return list(tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels))

    types = tff.TensorType(np.float32, [None, classes]), tff.TensorType(np.int32, [None])
    arrays = *normal((3, classes)), np.array([9, 0, 4], np.int32)
    with mock.patch.object(
        cross_entropy, "with_gradient", wraps=cross_entropy.with_gradient
    ) as ours:
        assert_close(in_a_loop(function, *types)(arrays), function(*arrays))
    assert ours.called == is_compiled


_WITHOUT_AVX512 = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
binding.get_host_cpu_features = lambda: features
import conftest
from backends.threads import test_native_ops as tests
assert tests.vectors.LANES == 8
tests.test_a_product_is_numpys_and_leaves_its_inputs_alone()
tests.test_cross_entropy_is_that_of_the_formula()
"""


@pytest.mark.skipif(vectors.LANES == 8, reason="the other tests already use narrow vectors")
def test_narrower_vectors_give_the_same(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", _WITHOUT_AVX512]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True, timeout=120)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:4], lambda x: tf.reshape(x, [4, -1])])
@pytest.mark.parametrize("scatter", [tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add])
def test_a_loop_that_scatters_a_matrix_into_itself_reads_it_first(scatter, view):
    def program(x):
        def body(x):
            return [scatter(x, [[1], [2], [3], [0]], view(x))]

        return tf.while_loop(lambda _: True, body, [x], maximum_iterations=2)[0]

    x = np.arange(12, dtype="f").reshape(4, 3)
    computation = tff.tensorflow.computation(program, tff.TensorType(np.float32, x.shape))
    assert_identical(computation(x), program(x))
