"""Rewrites of loop bodies that make up for gaps in TensorFlow, and change at most rounding."""

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor, Loop
from tff_fedopt.runtime.rewrites import dropout, fusion, pools, products, scatters


def rewritten(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Changes `graph_def`, which must have its shapes, and returns it."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    bodies = []
    for owner in (graph_def, *functions.values()):
        for loop in [node for node in Editor(owner).nodes if node.op.endswith("While")]:
            condition, body = (functions[loop.attr[part].func.name] for part in ("cond", "body"))
            bodies.append(body)
            dropout.draw_faster(body)
            pools.skip_zero_gradients(body)
            pools.pair_with_gradients(body)
            products.scale_before(body)
            products.speed_up_weight_gradients(body)
            products.speed_up_input_gradients(body)
            scatters.spare_copies(Loop(Editor(owner), loop, condition, body))
    fusion.fuse(graph_def, bodies)
    return graph_def
