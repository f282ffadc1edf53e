"""The matrix products of dense and recurrent layers."""

from typing import Any

import tensorflow as tf

from tff_fedopt import private
from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.runtime import sessions

_TALL = 8
_WORTH_SKIPPING = 1_000_000  # products a row


def _products(body: Editor, *, transpose_a: bool = False, transpose_b: bool = False) -> list[Node]:
    return [
        node
        for node in body.nodes
        if node.op == "MatMul"
        and node.attr["T"].type == tf.float32.as_datatype_enum
        and (node.attr["transpose_a"].b, node.attr["transpose_b"].b) == (transpose_a, transpose_b)
    ]


def _sole_reader(body: Editor, node: Node, op: str) -> Node | None:
    """The op whose second input is the node's output, if that has no other use."""
    made = body.output(node)
    readers = [
        reader for reader in body.readers(made) if reader.op == op and reader.input[1] == made
    ]
    return readers[0] if readers and body.uses(made) == 1 else None


def _narrower(body: Editor, product: Node) -> int:
    """Which input of `x' dy` is the cheaper to scale."""
    rows, columns = body.spec(body.output(product)).shape.with_rank(2)
    return 0 if rows and columns and rows < columns else 1


def speed_up_weight_gradients(body: Editor) -> None:
    """`w - rate * (x' dy)` with the rate applied first and, for a large `w`, in one pass."""
    for product in _products(body, transpose_a=True):
        scaling = _sole_reader(body, product, "Mul")
        if scaling and body.spec(scaling.input[0]).shape.rank == 0:
            side = _narrower(body, product)
            (product.input[side],) = body.add(tf.multiply, [scaling.input[0], product.input[side]])
            body.replace(scaling, body.output(product))
        step = _sole_reader(body, product, "Sub")
        if step and sessions.is_heavy(product) and _is_loop_variable(body, step, product):
            _subtract_in_place(body, step, product)


def _is_loop_variable(body: Editor, step: Node, product: Node) -> bool:
    weights, result = step.input[0], body.output(step)
    is_carried = body.is_parameter(weights) and body.uses(result) == 1 and not body.readers(result)
    return is_carried and body.spec(weights) == body.spec(body.output(product))


def _subtract_in_place(body: Editor, step: Node, product: Node) -> None:
    weights, side = step.input[0], _narrower(body, product)

    def operands(*factors: tf.Tensor) -> Any:
        x, dy = (-factor if index == side else factor for index, factor in enumerate(factors))
        return tf.transpose(x), dy, tf.zeros(body.spec(weights).shape[1])

    readers = [f"^{node.name}" for node in body.readers(weights) if node is not step]
    product.input[:] = [*body.add(operands, product.input[:2]), weights, *readers]
    product.attr["transpose_a"].b = False
    made = body.output(product)
    body.replace(step, made)
    private.use_onednn_multiply_add(product)


def speed_up_input_gradients(body: Editor) -> None:
    """With a tall `w`, as after a `Flatten`, oneDNN's batched kernel halves the time of `dy w'`."""
    for product in _products(body, transpose_b=True):
        shape = body.spec(product.input[1]).shape
        if sessions.is_heavy_matrix(shape) and shape[0] >= _TALL * shape[1]:
            made = body.add(
                lambda x, y: tf.raw_ops.BatchMatMulV2(x=x, y=y, adj_y=True), product.input[:2]
            )
            body.replace(product, *made)


def skip_zero_rows(body: Editor) -> None:
    """For a recurrent layer's loop, in which the rows of sequences that have ended are zero."""

    def product_of_others(x: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
        places = tf.where(tf.not_equal(tf.reduce_sum(tf.abs(x), 1), 0))
        shape = tf.stack([tf.shape(x, tf.int64)[0], w.shape[1]])
        return tf.scatter_nd(places, tf.gather_nd(x, places) @ w, shape)

    for product in _products(body):
        if (body.spec(product.input[1]).shape.num_elements() or 0) >= _WORTH_SKIPPING:
            body.replace(product, *body.add(product_of_others, product.input[:2]))


def use_onednn(body: Editor) -> None:
    """oneDNN takes `x' dy` without a transposed copy."""
    for product in _products(body, transpose_a=True):
        private.use_onednn_product(product)
