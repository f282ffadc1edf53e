"""The gradient of max-pooling."""

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.support.internals import of_tensorflow

_POOLS = {"MaxPoolGrad": "MaxPool", "MaxPool3DGrad": "MaxPool3D"}


def pair_with_gradients(editor: Editor) -> None:
    """In a loop, TensorFlow finds oneDNN's max-pool gradient only by luck; its own is 8x slower.

    In a tie the first has the gradient. In 3-D, TensorFlow's own would give it to each.
    """
    for gradient in editor.nodes:
        pool = gradient.op in _POOLS and editor.maker(gradient.input[1], _POOLS[gradient.op])
        if pool and pool.attr["T"].type == tf.float32.as_datatype_enum:
            window = pool.attr["ksize"].list.i
            if window[0] == window[-1] == 1 and pool.attr["padding"].s != b"EXPLICIT":
                of_tensorflow.use_onednn_max_pool(pool, gradient)
