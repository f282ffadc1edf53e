"""The kernels for convolutions, attention and marked layers, against TensorFlow's ops and NumPy."""

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, computed, normal, use_every_kernel
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tff_fedopt
from tff_fedopt.backends import contexts
from tff_fedopt.backends.threads import rewrites
from tff_fedopt.backends.threads.kernels import winograd_rules
from tff_fedopt.backends.threads.kernels.activations import Activation
from tff_fedopt.backends.threads.kernels.contractions import contract
from tff_fedopt.backends.threads.kernels.normalisation import Normalisation
from tff_fedopt.backends.threads.kernels.recurrence import Recurrence
from tff_fedopt.backends.threads.rewrites import narrow_floats
from tff_fedopt.graphs import nodes


def with_gradients(function, *tensors):
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        value = function(*tensors)
        loss = tf.reduce_sum(tf.sin(value / 8))
    return [value, *tape.gradient(loss, tensors)]


def ops_after_rewriting(function, batched, weights, oracle=None):
    """Checks the function and its gradients, in a loop and for any size of batch."""
    arrays, expected = [*batched, *weights], []
    expected += with_gradients(oracle or function, *map(tf.constant, arrays))
    with tf.Graph().as_default() as graph:
        shapes = [(None, *a.shape[1:]) for a in batched] + [a.shape for a in weights]
        fed = [tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes]
        found = tf.while_loop(
            lambda *_: True,
            lambda *_: with_gradients(function, *fed),
            [tf.zeros([])] * len(expected),
            [tf.TensorShape(None)] * len(expected),
            maximum_iterations=1,
        )
    with pytest.MonkeyPatch.context() as patches:
        use_every_kernel(patches)
        graph_def = rewrites.rewritten(graph.as_graph_def(add_shapes=True))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph_def, name="")
        feeds = {tensor.name: array for tensor, array in zip(fed, arrays, strict=True)}
        assert_close(session.run([tensor.name for tensor in found], feeds), expected, 1e-4)
    return " ".join(node.op for node in nodes.every_node(graph_def))


def pairs(least, most):
    return st.tuples(*[st.integers(least, most)] * 2)


@settings(max_examples=15)
@given(pairs(0, 6), pairs(1, 4), pairs(1, 20), st.integers(-1, 3), st.booleans(), st.booleans())
@example((1, 2), (3, 3), (40, 270), 1, True, False)  # several blocks in each direction
@example((16, 16), (3, 3), (2, 3), 1, True, False)  # two images, and then one
@example((9, 9), (3, 3), (11, 1), 2, True, True)
@example((6, 6), (3, 3), (88, 1), 1, True, True)  # several tiles of channels
@example((5, 4), (3, 2), (24, 3), 2, True, True)  # several filters for each channel
@example((0, 0), (1, 1), (3, 3), 3, True, False)  # a stride beyond the image
def test_a_convolution_and_its_gradients_are_tensorflows(
    extra, window, widths, step, same, depthwise
):
    stride, dilation = max(step, 1), 2 if step < 1 and not depthwise else 1
    sides = [(size - 1) * dilation + 1 + more for size, more in zip(window, extra, strict=True)]
    images, kernel = normal(
        (3, *sides, widths[0]), (*window, widths[0], widths[1] % 4 or 1 if depthwise else widths[1])
    )
    op = tf.raw_ops.DepthwiseConv2dNative if depthwise else tf.raw_ops.Conv2D
    options = {"strides": [1, stride, stride, 1], "dilations": [1, dilation, dilation, 1]}
    options["padding"] = "SAME" if same else "VALID"
    ops = ops_after_rewriting(lambda x, k: op(input=x, filter=k, **options), [images], [kernel])
    assert "Conv2" not in ops


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("taps", range(2, 6))
def test_a_winograd_rule_gives_numpys_correlation(taps, side):
    rule, (window, weights) = winograd_rules.rule(taps, side), normal([taps + side - 1], [taps])
    found = rule.outputs @ ((rule.inputs @ window) * (rule.taps @ weights))
    assert_close(found, np.correlate(window, weights))


@pytest.mark.parametrize(
    ("sides", "window", "widths", "stride", "padding"),
    [
        ((13, 18), (3, 3), (35, 41), 1, "SAME"),
        ((14, 14), (5, 5), (32, 19), 1, "VALID"),
        ((1, 203), (1, 5), (70, 130), 1, "VALID"),
        ((32, 31), (3, 4), (48, 48), 2, "SAME"),  # each phase of the gradient has stride one
    ],
)
def test_a_convolution_in_tiles_and_its_gradients_are_tensorflows(
    sides, window, widths, stride, padding
):
    images, kernel = normal((5, *sides, widths[0]), (*window, *widths))
    ops = ops_after_rewriting(
        lambda x, k: tf.nn.conv2d(x, k, stride, padding), [images], [kernel / kernel[..., 0].size]
    )
    assert "Winograd" in ops


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_window_of_zeros_gives_relu_no_gradient(is_transposed):
    def layer(x, k, bias):
        if is_transposed:
            return tf.nn.relu(tf.nn.conv2d_transpose(x, k, [4, 16, 16, 32], 1, "SAME") + bias)
        return tf.nn.relu(tf.nn.conv2d(x, k, 1, "SAME") + bias)

    images, kernel, spots = normal((4, 16, 16, 32), (3, 3, 32, 32), (4, 16, 16, 1))
    weights = [kernel, np.zeros(32, np.float32)]
    assert "Winograd" in ops_after_rewriting(layer, [images * (spots > 1.5)], weights)


@pytest.mark.parametrize("window", [(1, 2), (3, 2)])
def test_max_pooling_gives_its_gradient_to_the_first_of_a_tie(window):
    def pool(x):
        return tf.nn.max_pool2d(x, window, 2, "SAME")

    images = normal((1, 5, 5, 3))[0].round()
    later = np.arange(images.size, dtype="f").reshape(images.shape) / 1024

    def untied(x):
        return (first := pool(x - later)) + tf.stop_gradient(pool(x) - first)

    ops = ops_after_rewriting(pool, [images], [], untied)
    assert ops.count("_MklNativeMaxPool") == 2


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize("strides", [(2, 3, 2), (1, 2, 3)])
def test_max_pooling_of_volumes_gives_its_gradient_to_each_of_a_tie(strides, padding):
    def pool(x):
        return tf.nn.max_pool3d(x, (2, 3, 2), strides, padding)

    (volumes,) = normal((2, 5, 7, 6, 3))
    ops = ops_after_rewriting(pool, [volumes.round() + volumes * 3e-5], [])
    assert "MaxPool3DGrad" not in ops


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_products_of_narrow_floats_are_rounded_only_once(dtype, monkeypatch):
    def layer(x, kernel):
        features = tf.nn.conv2d(tf.cast(x, dtype), tf.cast(kernel, dtype), 1, "SAME")
        return tf.cast(tf.nn.max_pool2d(features, 2, 2, "VALID"), tf.float32)

    def exact(x, kernel):
        features = tf.nn.conv2d(rounded(x), rounded(kernel), 1, "SAME")
        return tf.nn.max_pool2d(rounded(features), 2, 2, "VALID")

    def rounded(x):
        return tf.cast(tf.cast(x, dtype), tf.float32)

    monkeypatch.setattr(narrow_floats, "_is_native", lambda _: False)
    images, kernel = normal((2, 4, 4, 3), (3, 3, 3, 2))
    assert "Conv2" not in ops_after_rewriting(layer, [images], [kernel], oracle=exact)


def test_a_product_of_two_types_is_left_alone():
    def function(x, y):
        whole = tf.cast(tf.round(tf.stop_gradient(x)), tf.int8)
        return x + y + tf.cast(tf.matmul(whole, whole, output_type=tf.int32), tf.float32)

    assert "BatchMatMulV3" in ops_after_rewriting(function, normal((2, 3, 3)), normal((3, 3)))


@pytest.mark.parametrize(
    ("function", "batched", "weights"),
    [
        (tf.matmul, [(3, 5, 7)], [(7, 19)]),
        (tf.matmul, [(3, 2, 5, 7)], [(2, 7, 3)]),
        (lambda a, b: tf.matmul(a, b, adjoint_a=True, adjoint_b=True), [(3, 7, 5), (3, 2, 7)], []),
        (lambda a, b: tf.matmul(a, b), [(3, 1, 5, 7), (3, 4, 7, 2)], []),
        (lambda a, b: tf.einsum("aecd,abcd->acbe", a, b), [(3, 5, 2, 4), (3, 6, 2, 4)], []),
    ],
)
def test_batched_products_and_their_gradients_are_tensorflows(function, batched, weights):
    ops = ops_after_rewriting(function, normal(*batched), normal(*weights))
    assert "BatchMatMul" not in ops and "Einsum" not in ops


@given(st.permutations("abcdef"), st.permutations("abcdef"), pairs(1, 4), st.randoms())
def test_a_contraction_is_numpys_einsum(first, second, ranks, random):
    left, right = "".join(first[: ranks[0]]), "".join(second[: ranks[1]]) + "z"
    others = sorted(set(left + right) - {"z"})
    result = "".join(random.sample(others, random.randint(0, len(others)))) + "z"
    sizes = {label: random.choice([0, 1, 1, 2, 2, 3, 5, 7]) for label in others} | {"z": 19}
    arrays = normal(*([sizes[label] for label in labels] for labels in (left, right)))
    found = computed(lambda a, b: contract(left, right, result, a, b), arrays)
    assert_close([found], [np.einsum(f"{left},{right}->{result}", *arrays, dtype="d")], 1e-4)


def test_a_contraction_of_shapes_that_do_not_fit_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit"):
        computed(lambda a, b: contract("ik", "kj", "ij", a, b), normal((2, 3), (4, 5)))


@pytest.mark.parametrize("mean", [0, 3.9, 100])
def test_normalisation_keeps_its_precision_over_many_rows_far_from_zero(mean):
    x = normal((300_001, 3))[0] + np.float32(mean)
    arrays = [x, *np.array([[1] * 3, [0] * 3], "f")]
    (found,) = computed(lambda *t: Normalisation("batch", 0.0).forward(*t)[0], arrays)
    exact = x.astype("d")
    np.testing.assert_allclose(found, (exact - exact.mean(0)) / exact.std(0), atol=2e-5)


@settings(max_examples=15)
@given(st.integers(1, 300), pairs(1, 9), st.sampled_from([0, 30]))
def test_group_normalisation_and_its_gradients_are_those_of_the_formula(rows, groups, mean):
    channels = groups[0] * groups[1]
    x, gamma, beta, upstream = normal((2, rows, channels), channels, channels, (2, rows, channels))
    arrays, kernel = [x + np.float32(mean), gamma, beta], Normalisation("example", 0.1, groups[0])

    def both(*tensors):
        results, memory = kernel.forward(*tensors)
        return [*results, *kernel.backward(memory, [tf.constant(upstream)])]

    exact = [tf.constant(array, tf.float64) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(exact)
        grouped = tf.reshape(exact[0], [2, rows, *groups])
        centre, variance = tf.nn.moments(grouped, [1, 3], keepdims=True)
        y = tf.reshape((grouped - centre) / tf.sqrt(variance + 0.1), x.shape) * exact[1] + exact[2]
    expected = [y, *tape.gradient(y, exact, tf.constant(upstream, tf.float64))]
    assert_close(computed(both, arrays), expected, 2e-4)


@pytest.mark.parametrize(
    ("name", "law"), [("gelu", scipy.stats.norm), ("silu", scipy.stats.logistic)]
)
def test_an_activation_and_its_slope_are_scipys_and_pass_on_nan(name, law):
    x = np.array([*np.linspace(-12, 12, 4001), 0, 1e-20, -1e15, 1e15, np.nan], "f")
    (y,), (slope,) = computed(lambda x: Activation(name).forward(x), [x])
    exact = x.astype("d")
    np.testing.assert_allclose(y, exact * law.cdf(exact), rtol=1e-6, atol=4e-7)
    np.testing.assert_allclose(slope, law.cdf(exact) + exact * law.pdf(exact), atol=5e-7)


def test_the_recurrent_tanh_is_exact_near_zero_and_passes_on_nan():
    x = np.array([0, 1e-20, -1e-6, 0.01, -0.4, 3, -50, 1e30, np.nan], "f")
    weights = [[0, 0, 1]], [[0, 0, 0]], [[-99, 0, 0], [0, 0, 0]]  # a GRU that gives tanh(x)
    arrays = [x[:, None, None], np.zeros((len(x), 1), "f"), *(np.array(w, "f") for w in weights)]
    found = computed(lambda *t: Recurrence([], False, False, False).forward(*t)[0], arrays)
    np.testing.assert_allclose(found[0][:, 0], np.tanh(x), rtol=1e-6)


def test_kernels_take_the_place_of_ordinary_layers_and_keep_their_dropout(monkeypatch):
    def model_fn():
        stack = [keras.Input((5, 4)), keras.layers.GRU(20, dropout=0.5, return_sequences=True)]
        stack += [keras.layers.SimpleRNN(21, dropout=0.5, return_sequences=True, go_backwards=True)]
        both = {"dropout": 0.3, "recurrent_dropout": 0.4, "return_sequences": True}
        stack += [keras.layers.LSTM(11, **both), keras.layers.GRU(9, "relu", **both)]
        stack += [keras.layers.SimpleRNN(10, **both), keras.layers.LSTM(7, **both | {"dropout": 0})]
        stack += [keras.layers.Dense(400, "gelu"), keras.layers.Activation("swish")]
        stack += [keras.layers.LayerNormalization()]
        model, loss = keras.Sequential(stack), keras.losses.MeanSquaredError()
        return tff_fedopt.from_keras_model(model, loss, clients[0].element_spec)

    clients = [tff_fedopt.Batches.of(tuple(normal((7, 5, 4), (7, 5, 400))), 4)]
    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=1.0)
    start, ends, ops = process.initialize(), [], []

    def recorded(graph_def, rewritten=rewrites.rewritten):
        ops.extend(node.op for node in nodes.every_node(rewritten(graph_def)))
        return graph_def

    for rewritten in (recorded, lambda graph_def: graph_def):
        monkeypatch.setattr(rewrites, "rewritten", rewritten)
        with tff.framework.get_context_stack().install(contexts.create_context("threads")):
            ends.append(process.next(start, clients).state.global_model_weights.trainable)
    assert_close(*ends, 1e-4)
    assert {"TffFedoptRecurBack", "TffFedoptNormaliseBack", "TffFedoptActivate"} <= set(ops)
    assert not {"TensorListPushBack", "Rsqrt", "Erfc", "Sigmoid"} & set(ops)
