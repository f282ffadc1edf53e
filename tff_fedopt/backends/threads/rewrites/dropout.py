"""Large draws of uniform numbers, as for dropout."""

import functools

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node

_FEWEST_NUMBERS = 4000  # for one example; fewer do not repay loading Numba


def draw_faster(editor: Editor, has_numba: bool) -> None:
    for node in list(editor.nodes):
        if not (seed := _philox_seed(editor, node)):
            continue
        drawn = editor.spec(editor.output(node))
        may_be_large = has_numba and not drawn.shape[1:].is_fully_defined()
        is_large = may_be_large or editor.known_size(editor.output(node)) >= _FEWEST_NUMBERS
        if drawn.dtype == tf.float32 and is_large:
            from tff_fedopt.backends.threads.kernels import uniform

            draw = functools.partial(uniform.draw, drawn.shape)
            editor.replace(node, *editor.add(draw, [node.input[0], seed]))


def _philox_seed(editor: Editor, node: Node) -> str | None:
    """Keras 3 draws with the second op, from the key and counter that the first would derive."""
    if node.op == "StatelessRandomUniform":
        return node.input[1]
    if node.op != "StatelessRandomUniformV2":
        return None
    key = editor.maker(node.input[1], "StatelessRandomGetKeyCounter")
    counter = editor.maker(node.input[2], "StatelessRandomGetKeyCounter")
    algorithm = editor.maker(node.input[3], "Const")
    seed = key.input[0] if key else None
    if key is None or algorithm is None or key is not counter:
        return None
    number = tf.make_ndarray(algorithm.attr["value"].tensor)
    return None if number == tf.random.Algorithm.THREEFRY.value else seed
