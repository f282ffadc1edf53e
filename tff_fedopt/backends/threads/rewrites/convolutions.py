"""Convolutions of images and series, ordinary and depthwise, and their gradients."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals.of_tensorflow import OWN_OPS

_FEWEST_PRODUCTS = 300_000  # for one example, in all; fewer do not repay loading Numba
_OUTPUT = -1
_PASSING = {"BiasAdd", "Reshape", "Squeeze"}
_NORMALISING = {f"{OWN_OPS}Normalise", f"{OWN_OPS}NormaliseBack"}
_ROLES = {  # the method, and where the images, the kernel and the features are among the inputs
    "": ("forward", (0, 1, _OUTPUT)),
    "BackpropInput": ("by_images", (_OUTPUT, 1, 2)),
    "BackpropFilter": ("by_kernel", (0, _OUTPUT, 2)),
}
_OPS = {
    kind + suffix: role
    for kind in ("Conv2D", "DepthwiseConv2dNative")
    for suffix, role in _ROLES.items()
}


def read_in_place(body: Editor) -> None:
    found = [(node, s) for node in body.nodes if node.op in _OPS and (s := _shapes(body, node))]
    work = sum(kernel.num_elements() * out[1] * out[2] for _, (_, kernel, out) in found)
    if work < _FEWEST_PRODUCTS:
        return
    # ReLU's gradient turns on whether a window of zeros gives exactly zero, but not after these.
    free = {node.name for node, _ in found if _is_gradient(body, node) or _is_centred(body, node)}
    for node, shapes in found:
        method, places = _OPS[node.op]
        sources = [node.input[place] for place in places if place != _OUTPUT]
        convolution = _convolution(node, *shapes, is_local=node.name not in free)
        body.replace(node, *body.add(getattr(convolution, method), sources))


def _is_gradient(body: Editor, node: Node) -> bool:
    """A transposed layer has the op of an image's gradient, but its filter's waits for it."""
    if node.op == "Conv2DBackpropInput":
        by_filter = [n for n in body.readers(node.input[2]) if n.op == "Conv2DBackpropFilter"]
        own = [n for n in by_filter if n.input[2] == node.input[2]]
        return bool(own) and not any(body.depends(other, node) for other in own)
    return node.op == "Conv2DBackpropFilter"


def _is_centred(body: Editor, node: Node) -> bool:
    """Whether its values go only to a normalisation's kernel."""
    readers = [reader for reader in body.readers(body.output(node)) if reader.op != "Shape"]
    return bool(readers) and all(
        _is_centred(body, reader) if reader.op in _PASSING else reader.op in _NORMALISING
        for reader in readers
    )


def _is_depthwise(node: Node) -> bool:
    return node.op.startswith("Depthwise")


def _shapes(body: Editor, node: Node) -> list[tf.TensorShape] | None:
    """Of the images, the kernel and the features, if the op is of a kind that we compute."""
    attr, tensors = node.attr, [*node.input, body.output(node)]
    images, kernel = (body.spec(tensors[place]).shape for place in _OPS[node.op][1][:2])
    is_plain = attr["T"].type == tf.float32.as_datatype_enum and attr["data_format"].s == b"NHWC"
    is_sized = all(shape.num_elements() for shape in (images[1:], kernel))
    if not (is_plain and is_sized and attr["padding"].s != b"EXPLICIT" and images[3] == kernel[2]):
        return None
    # In a loop's gradient, TensorFlow does not know the features' shape.
    sides = [
        images[side] - _taps(node, kernel, side)[-1] * (attr["padding"].s == b"VALID")
        for side in (1, 2)
    ]
    counts = -(-np.array(sides) // attr["strides"].list.i[1:3])
    filters = kernel[3] * (kernel[2] if _is_depthwise(node) else 1)
    return [images, kernel, tf.TensorShape([None, *counts, filters])] if min(counts) > 0 else None


def _taps(node: Node, kernel: tf.TensorShape, side: int) -> np.ndarray:
    return np.arange(kernel[side - 1]) * (node.attr["dilations"].list.i or [1] * 4)[side]


def _convolution(node: Node, images: Any, kernel: Any, out: Any, *, is_local: bool) -> Any:
    from tff_fedopt.backends.threads.kernels.frames import Axis
    from tff_fedopt.backends.threads.kernels.windows import Convolution, Multiplied

    axes = []
    for side in (1, 2):
        stride, taps = node.attr["strides"].list.i[side], _taps(node, kernel, side)
        padding = max(0, (out[side] - 1) * stride + taps[-1] + 1 - images[side])
        axes.append(Axis(images[side], out[side], stride, taps - padding // 2))
    if _is_depthwise(node) and kernel[3] > 1:
        return Multiplied(Convolution(axes, out[3], out[3], True, is_local), kernel[3])
    return Convolution(axes, images[3], out[3], _is_depthwise(node), is_local)
