"""Each rule of the xla backend gives what TensorFlow's op does, on a batch that is padded."""

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf

import tff_fedopt
from tff_fedopt.backends.xla.lowering import padding, window_ops
from tff_fedopt.backends.xla.lowering.interpreter import Interpreter
from tff_fedopt.errors import LoweringError

ops, RNG = tf.raw_ops, np.random.default_rng(0)
KERNEL = RNG.normal(size=(2, 3, 2, 4)).astype("f")
EXPLICIT = [[0, 0], [2, 0], [1, 1], [0, 0]]
TRANSFORM = [[0.9, -0.4, -3.3, 0.5, 1.6, 2.2, 0.01, 0.02]]


def labels(x):
    return tf.cast(tf.abs(x[:, 0, :, 0]) * 3, tf.int32)


def resizing(op, **options):
    return lambda x: op(images=x, size=[9, 4], **options)


def warping(mode, interpolation="BILINEAR"):
    return lambda x: ops.ImageProjectiveTransformV3(
        images=tf.stop_gradient(x),
        transforms=TRANSFORM,
        output_shape=[8, 5],
        fill_value=2.0,
        interpolation=interpolation,
        fill_mode=mode,
    )


def sampled_softmax(x):
    """Some of the labels are among the candidates."""
    true, table = tf.cast(labels(x)[:, :2], tf.int64), tf.tile(x[0, :, :, 1], [2, 1])
    given = np.array([3, 0, 1, 7]), 1 / tf.cast(true + 2, "float32"), [0.2, 0.9, 0.5, 0.1]
    return tf.nn.sampled_softmax_loss(table, table[:, 0], true, x[:, 1, :, 0], 4, 12, 2, given)


def nearly_whole(x):
    return x + tf.stop_gradient(tf.round(x) - x * (1 - 3e-6))


def masked_twice(x):
    keep = x[:, 0, :, 0] > 0
    return tf.boolean_mask(x[:, 1], keep) * tf.boolean_mask(x[:, 2], keep)


CONVOLUTIONS = {
    "strided": lambda x, k: tf.nn.conv2d(x, k, 2, "SAME"),
    "explicit": lambda x, k: tf.nn.conv2d(x, k, 1, EXPLICIT),
    "dilated": lambda x, k: tf.nn.atrous_conv2d(x, k, 2, "SAME"),
    "depthwise": lambda x, k: tf.nn.depthwise_conv2d(x, k, [1, 2, 2, 1], "VALID"),
    "volume": lambda x, k: tf.nn.conv3d(x[..., None], k[:, :, :, None], [1, 2, 1, 1, 1], "SAME"),
}
RULES = {
    "max_pool_with_ties": lambda x: tf.nn.max_pool2d(tf.nn.relu(x - 1) + 1, 3, 2, "SAME"),
    "wide_max_pool": lambda x: tf.nn.max_pool2d(x, 8, 3, "SAME"),
    "negative_segments": lambda x: tf.math.unsorted_segment_sum(
        x[:, 0, :, 0], tf.cast(labels(x), tf.int64) - 1, 12
    ),
    "max_pool_3d": lambda x: tf.nn.max_pool3d(x[..., None], 2, 2, "VALID"),
    "max_pool_3d_with_ties": lambda x: tf.nn.max_pool3d(nearly_whole(x)[..., None], 3, 2, "SAME"),
    "average_pool": lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "average_pool_3d": lambda x: tf.nn.avg_pool3d(x[..., None], 2, 2, "SAME"),
    "space_to_batch": lambda x: tf.space_to_batch(x, [2, 3], [[1, 1], [0, 2]]),
    **{
        f"{op.__name__}_{option}": resizing(op, **({option: True} if option else {}))
        for op in (ops.ResizeBilinear, ops.ResizeNearestNeighbor)
        for option in ("", "align_corners", "half_pixel_centers")
    },
    **{f"warp_{mode}": warping(mode) for mode in ("REFLECT", "WRAP", "CONSTANT", "NEAREST")},
    "warp_to_nearest_pixel": warping("CONSTANT", "NEAREST"),
    "contrast": lambda x: tf.image.adjust_contrast(tf.stop_gradient(x), 1.7),
    "bincount": lambda x: tf.math.bincount(labels(x), minlength=4, maxlength=4),
    "bincount_by_row": lambda x: tf.math.bincount(labels(x), None, 4, 4, axis=-1),
    "bucketize": lambda x: ops.Bucketize(input=tf.round(x), boundaries=[-1, 0, 0.5]),
    "in_top_k": lambda x: tf.math.in_top_k(labels(x)[:, 0], tf.round(x[:, 1, :5, 0]), 2),
    "diagonal": lambda x: tf.linalg.diag_part(tf.stop_gradient(x[..., :2, :])),
    "sampled_softmax": sampled_softmax,
    "one_mask_twice": masked_twice,
    "pad_the_batch": lambda x: tf.pad(x[:, 0, 0], [[2, 1], [0, 1]], constant_values=3.0),
    "branch": lambda x: tf.cond(tf.reduce_max(x) > 0, lambda: tf.sin(x) * x, lambda: tf.exp(x)),
}


def assert_lowered_as_tensorflow(function, *weights):
    def results(x, count, *weights):
        with tf.GradientTape() as tape:
            tape.watch([x, *weights])
            y = tf.cast(
                function(tf.gather(x, tf.slice(tf.range(5), [0], [count])), *weights), "float32"
            )
            # Each value has its own factor, so that one out of place shows.
            total = tf.reduce_sum(
                tf.reshape(y, [-1]) * tf.cos(tf.cast(tf.range(tf.size(y)), y.dtype))
            )
        gradients = tape.gradient(total, [x, *weights], unconnected_gradients="zero")
        return [total, *map(tf.convert_to_tensor, gradients)]

    arguments = (
        np.random.default_rng(1).normal(size=(5, 6, 7, 2)).astype("f"),
        np.int32(3),
        *weights,
    )
    expected = results(*map(tf.constant, arguments))
    traced = tf.function(results, autograph=False).get_concrete_function(
        *map(tf.constant, arguments)
    )
    feeds, fetches = ([t.name for t in tensors] for tensors in (traced.inputs, traced.outputs))
    interpreter = Interpreter(traced.graph.as_graph_def())
    with jax.enable_x64():
        lowered = padding.padded(
            lambda *a: interpreter.run(dict(zip(feeds, a, strict=True)), fetches), *arguments
        )
        for found, right in zip(jax.jit(lowered)(*arguments), expected, strict=True):
            np.testing.assert_allclose(found, right, 1e-4, 1e-4, equal_nan=False)


@pytest.mark.parametrize("name", RULES)
def test_a_rule(name):
    assert_lowered_as_tensorflow(RULES[name])


@pytest.mark.parametrize("way", window_ops.FILTER_GRADIENTS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution(name, way, monkeypatch):
    monkeypatch.setenv(window_ops.SWITCH, way)
    assert_lowered_as_tensorflow(CONVOLUTIONS[name], KERNEL)


def test_a_refusal_names_the_ops_scope():
    def function(x):
        with tf.name_scope("odd"):
            return tf.strings.to_number(tf.strings.as_string(x)) * x

    with pytest.raises(LoweringError, match="In odd, TensorFlow's AsString op"):
        assert_lowered_as_tensorflow(function)


def test_a_refusal_for_padding_names_the_keras_layer():
    data = tff_fedopt.Batches.of((np.ones((3, 2), "f"),) * 2, 2)

    def model_fn():
        odd = keras.layers.Lambda(lambda x: tf.cumsum(x, reverse=True), (2,), name="odd")
        model = keras.Sequential([keras.Input((2,)), odd, keras.layers.Dense(2)])
        return tff_fedopt.from_keras_model(
            model, keras.losses.MeanSquaredError(), data.element_spec
        )

    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)
    with pytest.raises(LoweringError, match=r"In sequential\w*/odd\w*, .* Cumsum op"):
        tff_fedopt.simulate(process, {0: data}, rounds=1, backend="xla")
