"""Max-pooling of series, images and volumes, and its gradient."""

import tensorflow as tf

from tff_fedopt.backends.threads.rewrites.convolutions import axes_of
from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals import of_tensorflow

_FLOAT32 = tf.float32.as_datatype_enum
_FEWEST_NUMBERS = 2000  # for one example, in all; fewer do not repay loading Numba
_OPS = {
    kind + suffix: role
    for kind in ("MaxPool", "MaxPool3D")
    for suffix, role in {"": ("forward", 1), "Grad": ("by_images", 3)}.items()
}


def vectorise(body: Editor) -> None:
    found = [node for node in body.nodes if node.op in _OPS and _is_plain(body, node)]
    sizes = [body.known_size(node.input[0]) for node in found if "Grad" not in node.op]
    if sum(sizes) < _FEWEST_NUMBERS:
        return
    from tff_fedopt.backends.threads.kernels.pooling import MaxPool

    shapes = [body.spec(node.input[0]).shape for node in found]
    for node, images in zip(found, shapes, strict=True):
        pool = MaxPool(axes_of(node, images, node.attr["ksize"].list.i[1:-1]), images[-1])
        method, count = _OPS[node.op]
        body.replace(node, *body.add(getattr(pool, method), node.input[:count]))


def pair_with_gradients(editor: Editor) -> None:
    """For the rest. In a loop TensorFlow seldom finds oneDNN's gradient; its own is 8x slower."""
    for gradient in editor.nodes:
        pool = gradient.op == "MaxPoolGrad" and editor.maker(gradient.input[1], "MaxPool")
        if pool and pool.attr["T"].type == _FLOAT32:
            window = pool.attr["ksize"].list.i
            if window[0] == window[3] == 1 and pool.attr["padding"].s != b"EXPLICIT":
                of_tensorflow.use_onednn_max_pool(pool, gradient)


def _is_plain(body: Editor, node: Node) -> bool:
    attr, images = node.attr, body.spec(node.input[0]).shape
    window, strides = attr["ksize"].list.i, attr["strides"].list.i
    return (
        attr["T"].type == _FLOAT32
        and (attr["data_format"].s[-1:], window[-1], strides[-1]) == (b"C", 1, 1)
        and attr["padding"].s != b"EXPLICIT"
        and bool(images[1:].num_elements())
        and all(images[side] >= window[side] for side in range(1, len(window)))
    )
