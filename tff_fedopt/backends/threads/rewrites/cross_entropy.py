"""Softmax cross-entropy with class numbers for labels, which TensorFlow does not vectorise."""

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor

_FEWEST_CLASSES = 1000  # fewer do not repay loading Numba


def vectorise(body: Editor, has_numba: bool) -> None:
    for node in [node for node in body.nodes if node.op == "SparseSoftmaxCrossEntropyWithLogits"]:
        logits, labels = map(body.spec, node.input[:2])
        classes = logits.shape.rank == 2 and labels.shape.rank == 1 and logits.shape[1]
        if logits.dtype == tf.float32 and classes and (has_numba or classes >= _FEWEST_CLASSES):
            from tff_fedopt.backends.threads.kernels import cross_entropy

            body.replace(node, *body.add(cross_entropy.with_gradient, node.input[:2]))
