"""Large draws of uniform numbers, as for dropout."""

import functools
import math

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor

_FEWEST_NUMBERS = 4000  # for one example; fewer do not repay loading Numba


def draw_faster(editor: Editor) -> None:
    for node in [node for node in editor.nodes if node.op == "StatelessRandomUniform"]:
        drawn = editor.spec(editor.output(node))
        known_sizes = filter(None, drawn.shape if drawn.shape.rank else ())
        if drawn.dtype == tf.float32 and math.prod(known_sizes) >= _FEWEST_NUMBERS:
            from tff_fedopt.runtime.native import uniform

            editor.replace(
                node, *editor.add(functools.partial(uniform.draw, drawn.shape), node.input[:2])
            )
