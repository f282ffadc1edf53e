"""Convolutions of images and series, ordinary and depthwise, and their gradients."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node

_FEWEST_PRODUCTS = 1_000_000  # for one example, in all; fewer do not repay loading Numba
_OUTPUT = -1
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
    for node, shapes in found if work >= _FEWEST_PRODUCTS else ():
        method, places = _OPS[node.op]
        sources = [node.input[place] for place in places if place != _OUTPUT]
        body.replace(node, *body.add(getattr(_convolution(node, *shapes), method), sources))


def _is_depthwise(node: Node) -> bool:
    return node.op.startswith("Depthwise")


def _shapes(body: Editor, node: Node) -> list[tf.TensorShape] | None:
    """Of the images, the kernel and the features, if the op is of a kind that we compute."""
    attr, tensors = node.attr, [*node.input, body.output(node)]
    images, kernel, out = shapes = [body.spec(tensors[place]).shape for place in _OPS[node.op][1]]
    is_plain = attr["T"].type == tf.float32.as_datatype_enum and attr["data_format"].s == b"NHWC"
    is_sized = all(shape.num_elements() for shape in (images[1:], kernel, out[1:]))
    if not (is_plain and is_sized and attr["padding"].s != b"EXPLICIT"):
        return None
    return (
        shapes if images[3] == kernel[2] and (kernel[3] == 1 or not _is_depthwise(node)) else None
    )


def _convolution(node: Node, images: Any, kernel: Any, out: Any) -> Any:
    from tff_fedopt.backends.threads.kernels.windows import Axis, Convolution

    axes = []
    for side in (1, 2):
        stride = node.attr["strides"].list.i[side]
        taps = np.arange(kernel[side - 1]) * (node.attr["dilations"].list.i or [1] * 4)[side]
        padding = max(0, (out[side] - 1) * stride + taps[-1] + 1 - images[side])
        axes.append(Axis(images[side], out[side], stride, taps - padding // 2))
    return Convolution(axes, images[3], out[3], _is_depthwise(node))
