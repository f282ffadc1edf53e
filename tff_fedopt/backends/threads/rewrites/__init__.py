"""Rewrites of loop bodies that make up for gaps in TensorFlow, and change at most rounding.

It may import `kernels`, late.
"""

import tensorflow as tf

from tff_fedopt.backends.threads.rewrites import (
    cross_entropy,
    dropout,
    fusion,
    pools,
    products,
    scatters,
)
from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.editing import Editor, Loop


def rewritten(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Changes `graph_def`, which must have its shapes, and returns it."""
    nodes.forget_layers(graph_def)
    functions = {function.signature.name: function for function in graph_def.library.function}
    bodies = []
    for owner in (graph_def, *functions.values()):
        outside = Editor(owner)
        for node in [node for node in outside.nodes if node.op.endswith("While")]:
            loop = Loop(
                outside, node, *(functions[node.attr[f].func.name] for f in ("cond", "body"))
            )
            bodies.append(loop.body)
            dropout.draw_faster(loop.inside)
            pools.skip_zero_gradients(loop.inside)
            pools.pair_with_gradients(loop.inside)
            scatters.spare_copies(loop)
            if owner is not graph_def:
                products.skip_zero_rows(loop.inside)
            has_numba = products.compile_large(loop.inside)
            cross_entropy.vectorise(loop.inside, has_numba)
            products.scale_first(loop.inside)
            products.use_onednn(loop.inside)
    fusion.fuse(graph_def, bodies)
    return graph_def
