"""The gradient of max-pooling."""

import functools

import numpy as np
import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals import of_tensorflow


def speed_gradients(editor: Editor) -> None:
    for node in list(editor.nodes):
        if node.op == "MaxPoolGrad" and _is_plain(node):
            _pair_with_pool(editor, node)
        elif node.op == "MaxPool3DGrad" and _is_plain(node):
            _spread_over_windows(editor, node)


def _is_plain(gradient: Node) -> bool:
    attr, window = gradient.attr, gradient.attr["ksize"].list.i
    is_spatial = window[0] == window[-1] == 1 and attr["data_format"].s.endswith(b"C")
    return is_spatial and attr["T"].type == tf.float32 and attr["padding"].s != b"EXPLICIT"


def _pair_with_pool(editor: Editor, gradient: Node) -> None:
    """In a loop, TensorFlow finds oneDNN's gradient only by luck; its own is 8x slower."""
    if pool := editor.maker(gradient.input[1], "MaxPool"):
        editor.set_inputs(gradient, of_tensorflow.use_onednn_max_pool(pool, gradient))


def _spread_over_windows(editor: Editor, gradient: Node) -> None:
    """TensorFlow's op is slow, and oneDNN's would serve only the first of equal values."""
    if all(editor.spec(source).shape[1:].is_fully_defined() for source in gradient.input[:2]):
        window, strides = (np.array(gradient.attr[n].list.i[1:-1]) for n in ("ksize", "strides"))
        spread = functools.partial(_to_each_maximum, window, strides)
        editor.replace(gradient, *editor.add(spread, gradient.input[:3]))


def _to_each_maximum(
    window: np.ndarray,
    strides: np.ndarray,
    volumes: tf.Tensor,
    maxima: tf.Tensor,
    upstream: tf.Tensor,
) -> tf.Tensor:
    (*sides, channels), counts = volumes.shape[1:], np.array(maxima.shape[1:-1])
    padding = np.maximum((counts - 1) * strides + window - sides, 0) // 2
    places, terms = np.moveaxis(np.indices(sides), 0, -1) + padding, []
    for earlier in np.ndindex(*-(-window // strides)):  # each window that a place can lie in
        owners = places // strides - earlier
        is_inside = (owners >= 0) & (owners < counts) & (places < owners * strides + window)
        rows = np.ravel_multi_index(tuple(np.moveaxis(owners, -1, 0)), counts, mode="clip")
        largest, gradient = (
            tf.gather(tf.reshape(pooled, [-1, counts.prod(), channels]), rows, axis=1)
            for pooled in (maxima, upstream)
        )
        tolerance = of_tensorflow.POOLING_TIE * is_inside.all(-1, keepdims=True)
        terms.append(tf.where(tf.abs(volumes - largest) < tolerance, gradient, 0.0))
    return tf.add_n(terms)
