"""The gradients of max-pooling, and of the convolution before it."""

import math

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals import of_tensorflow

_FLOAT32 = tf.float32.as_datatype_enum
_FEWEST_PRODUCTS = 1_000_000  # for one example; fewer do not repay loading Numba
_LARGEST_FILTERS = 100_000  # which stay in a core's own cache
_LARGEST_PATCH, _WIDEST_VECTOR = 1200, 16  # a patch is summed in whole vector registers


def pair_with_gradients(editor: Editor) -> None:
    """In a loop, TensorFlow finds oneDNN's max-pool gradient only by luck; its own is 8x slower."""
    for gradient in editor.nodes:
        pool = gradient.op == "MaxPoolGrad" and editor.maker(gradient.input[1], "MaxPool")
        if pool and pool.attr["T"].type == _FLOAT32:
            window = pool.attr["ksize"].list.i
            if window[0] == window[3] == 1 and pool.attr["padding"].s != b"EXPLICIT":
                of_tensorflow.use_onednn_max_pool(pool, gradient)


def skip_zero_gradients(editor: Editor) -> None:
    """Pooling sends a gradient to one place in four at most, so a convolution can skip the rest."""
    for by_input in [node for node in editor.nodes if node.op == "Conv2DBackpropInput"]:
        _, filters, upstream = by_input.input[:3]
        by_filters = [
            node for node in editor.readers(upstream) if node.op == "Conv2DBackpropFilter"
        ]
        if len(by_filters) != 1 or not _is_pooled(editor, upstream):
            continue
        sources = [by_filters[0].input[0], filters, upstream]
        shapes = [editor.spec(source).shape for source in sources]
        pair = by_input, by_filters[0]
        of_one_convolution = shapes[:2] == [editor.spec(editor.output(n)).shape for n in pair]
        if of_one_convolution and all(map(_is_plain, pair)) and _repays(*shapes):
            from tff_fedopt.backends.threads.kernels import convolution

            for node, made in zip(pair, editor.add(convolution.gradients, sources), strict=True):
                editor.replace(node, made)


def _is_pooled(editor: Editor, gradient: str) -> bool:
    if activation := editor.maker(gradient, "ReluGrad"):
        gradient = activation.input[0]
    pool = editor.maker(gradient, "MaxPoolGrad")
    return pool is not None and math.prod(pool.attr["strides"].list.i) >= 4


def _is_plain(convolution: Node) -> bool:
    attr = convolution.attr
    steps = {*attr["strides"].list.i, *attr["dilations"].list.i}
    layout = attr["T"].type == _FLOAT32 and attr["data_format"].s == b"NHWC"
    return layout and steps == {1} and attr["padding"].s != b"EXPLICIT"


def _repays(images: tf.TensorShape, filters: tf.TensorShape, upstream: tf.TensorShape) -> bool:
    if not all(shape.is_fully_defined() for shape in (images[1:], filters, upstream[1:])):
        return False
    patch = filters[:3].num_elements()
    return (
        images[3] == filters[2]
        and filters[2] % _WIDEST_VECTOR == 0
        and patch <= _LARGEST_PATCH
        and filters.num_elements() <= _LARGEST_FILTERS
        and patch * upstream[1:].num_elements() >= _FEWEST_PRODUCTS
    )
