"""Reads of a few rows of a matrix that is worked out whole, such as `(a - s * b)[rows]`."""

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node


def matrix_read_by(body: Editor, node: Node) -> int | None:
    """Which input it takes some rows of, if it is linear in them."""
    if node.op == "SparseTensorDenseMatMul":
        return None if node.attr["adjoint_a"].b or node.attr["adjoint_b"].b else 3
    if node.op != "GatherV2" or node.attr["batch_dims"].i:
        return None
    axis = body.maker(node.input[2], "Const")
    return 0 if axis is not None and tf.make_ndarray(axis.attr["value"].tensor) == 0 else None


def read_first(body: Editor) -> None:
    """Where the matrix has no other use, the arithmetic is done on those rows alone."""
    pending = list(body.nodes)
    while pending:
        node = pending.pop()
        if (place := matrix_read_by(body, node)) is not None:
            pending += _distribute(body, node, place)


def _distribute(body: Editor, read: Node, place: int) -> list[Node]:
    """Gives the reads that it adds."""
    matrix = read.input[place]
    maker, shape = body.maker(matrix, "Sub", "Mul"), body.spec(matrix).shape
    if maker is None or not (shape.is_fully_defined() and shape.rank):
        return []
    if maker.input[2:] or body.readers(f"^{maker.name}"):  # it waits, or is waited for
        return []
    operands = {source: body.spec(source).shape for source in maker.input}
    wholes = [source for source, own in operands.items() if own == shape]
    scalars = [source for source, own in operands.items() if own.rank == 0]
    is_linear = (len(wholes), len(scalars)) == ((2, 0) if maker.op == "Sub" else (1, 1))
    readers = body.readers(matrix)
    is_only_read = all(matrix_read_by(body, node) is not None for node in readers)
    if not (is_linear and is_only_read and body.uses(matrix) == len(readers)):
        return []
    reads = {}
    for whole in wholes:
        reads[whole] = body.add_like(read, [whole if s == matrix else s for s in read.input])
    sources = [body.output(reads[s]) if s in reads else s for s in operands]
    body.replace(read, *body.add(tf.subtract if maker.op == "Sub" else tf.multiply, sources))
    if not body.uses(matrix):
        body.remove(maker)
    return list(reads.values())
