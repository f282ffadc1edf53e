"""Scatters in loops. Each would copy its whole tensor, such as an embedding."""

import tensorflow as tf

from tff_fedopt.backends.threads.rewrites import row_loops
from tff_fedopt.graphs import sparse_rows
from tff_fedopt.graphs.editing import Loop
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals.of_tensorflow import IN_PLACE

_COPYING_READERS = {"GatherV2", "GatherNd", "Shape", "MatMul", "SparseTensorDenseMatMul"}


def spare_copies(loop: Loop) -> None:
    for position in range(len(loop.body.signature.input_arg)):
        scatter = _sole_scatter(loop, position)
        if scatter and not row_loops.keep_changes_apart(loop, position, scatter):
            _write_own_copy(loop, position, scatter)


def _sole_scatter(loop: Loop, position: int) -> Node | None:
    """What writes whole rows of a loop's variable, if nothing else writes or holds on to it."""
    body, signature = loop.inside, loop.body.signature
    argument = signature.input_arg[position].name
    result = loop.body.ret[signature.output_arg[position].name]
    scatter = body.maker(result, *IN_PLACE)
    if scatter is None or scatter.input[0] != argument:
        return None
    whole_rows = body.spec(scatter.input[1]).shape.is_subtype_of(tf.TensorShape([None, 1]))
    unshared = argument not in loop.body.ret.values() and body.uses(result) == 1
    unshared &= argument not in scatter.input[1:]  # or it would read what it is writing
    readers = {node.op for node in body.readers(argument) if node is not scatter}
    return scatter if whole_rows and unshared and readers <= _COPYING_READERS else None


def _write_own_copy(loop: Loop, position: int, scatter: Node) -> None:
    def write(x: tf.Tensor, indices: tf.Tensor, v: tf.Tensor) -> tf.Tensor:
        rows = sparse_rows.below(tf.shape(x)[0], tf.squeeze(indices, 1))
        return IN_PLACE[scatter.op](x=x, i=rows, v=v)

    body, firsts = loop.inside, list(loop.node.input)
    readers = [node.name for node in body.readers(scatter.input[0]) if node is not scatter]
    body.replace(scatter, *body.add(write, scatter.input[:3], after=readers))
    (firsts[position],) = loop.outside.add(lambda x: tf.raw_ops.DeepCopy(x=x), [firsts[position]])
    loop.outside.set_inputs(loop.node, firsts)
