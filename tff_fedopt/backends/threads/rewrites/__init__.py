"""Rewrites of loop bodies that make up for gaps in TensorFlow, and change at most rounding.

It may import `kernels`, late.
"""

from collections.abc import Iterable

import tensorflow as tf

from tff_fedopt.backends.threads.rewrites import (
    contractions,
    convolutions,
    cross_entropy,
    dropout,
    fusion,
    layers,
    narrow_floats,
    pools,
    products,
    row_reads,
    scatters,
)
from tff_fedopt.graphs import marks, nodes
from tff_fedopt.graphs.editing import Editor, Loop, drop_uncalled
from tff_fedopt.support.internals.of_tensorflow import OWN_OPS


def rewritten(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Changes `graph_def`, which must have its shapes, and returns it."""
    nodes.forget_layers(graph_def)
    for body in map(Editor, graph_def.library.function):
        layers.use_kernels(body)
    marks.remove(graph_def)
    drop_uncalled(graph_def)
    functions = {function.signature.name: function for function in graph_def.library.function}
    bodies = []
    for owner in (graph_def, *functions.values()):
        outside = Editor(owner)
        for node in [node for node in outside.nodes if node.op.endswith("While")]:
            loop = Loop(
                outside, node, *(functions[node.attr[f].func.name] for f in ("cond", "body"))
            )
            bodies.append(loop.body)
            narrow_floats.widen(loop.inside)
            convolutions.read_in_place(loop.inside)
            contractions.read_in_place(loop.inside)
            pools.speed_gradients(loop.inside)
            row_reads.read_first(loop.inside)
            scatters.spare_copies(loop)
            for rewrite in (products.compile_large, dropout.draw_faster, cross_entropy.vectorise):
                rewrite(loop.inside, _has_kernels(loop.inside.nodes))
    fusion.fuse(graph_def, bodies)
    if _has_kernels(nodes.every_node(graph_def)):
        from tff_fedopt.support.internals import c_api

        c_api.register_kernels()
    return graph_def


def _has_kernels(body: Iterable[nodes.Node]) -> bool:
    """If so, Numba is loaded already."""
    return any(node.op.startswith(OWN_OPS) for node in body)
