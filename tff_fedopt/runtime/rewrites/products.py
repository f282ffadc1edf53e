"""The matrix products of a dense layer's gradients."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt import private
from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.editing import Editor
from tff_fedopt.runtime import sessions

_TALL = 8
_Attr = tf.compat.v1.AttrValue
_INT32, _FLOAT32 = tf.int32.as_datatype_enum, tf.float32.as_datatype_enum


def scale_before(body: Any) -> None:
    """`rate * (x' dy)` as `x' (rate * dy)`, which spares a pass over a dense layer's gradient."""
    by_name = {node.name: node for node in body.node_def}
    parameters = zip(body.signature.input_arg, nodes.parameter_specs(body), strict=True)
    scalars = {parameter.name for parameter, spec in parameters if spec.shape.rank == 0}
    uses, replaced = _uses(body), {}
    for scaling in list(body.node_def):
        is_result = f"{scaling.name}:z:0" in body.ret.values()
        if scaling.op != "Mul" or scaling.input[0] not in scalars or is_result:
            continue
        product = by_name.get(nodes.producer(scaling.input[1]))
        if (
            product
            and product.op == "MatMul"
            and product.attr["transpose_a"].b
            and uses[scaling.input[1]] == 1
        ):
            scaled = body.node_def.add(
                name=f"{product.name}/scaled", op="Mul", input=[scaling.input[0], product.input[1]]
            )
            scaled.attr["T"].type = scaling.attr["T"].type
            product.input[1] = f"{scaled.name}:z:0"
            replaced[f"{scaling.name}:z:0"] = scaling.input[1]
            body.node_def.remove(scaling)
    for node in body.node_def:
        node.input[:] = [replaced.get(name, name) for name in node.input]


def speed_up_weight_gradients(body: Any) -> None:
    """oneDNN takes `x' dy` without a transposed copy, and a large `w - x' dy` in one pass."""
    uses = _uses(body)
    steps = {node.input[1]: node for node in body.node_def if node.op == "Sub"}
    for product in [node for node in body.node_def if node.op == "MatMul"]:
        attr, output = product.attr, f"{product.name}:product:0"
        if attr["T"].type != _FLOAT32 or not attr["transpose_a"].b or attr["transpose_b"].b:
            continue
        private.use_onednn_product(product)
        step = steps.get(output)
        if step and uses[output] == 1 == uses[f"{step.name}:z:0"] and sessions.is_heavy(product):
            _subtract_in_place(body, step, product)


def _subtract_in_place(body: Any, step: nodes.Node, product: nodes.Node) -> None:
    results = [name for name, source in body.ret.items() if source == f"{step.name}:z:0"]
    weights, (shape,) = step.input[0], nodes.shapes_attr(product, "_output_shapes")
    names = [parameter.name for parameter in body.signature.input_arg]
    specs = dict(zip(names, nodes.parameter_specs(body), strict=True))
    if not (results and specs.get(weights) == tf.TensorSpec(shape)):
        return

    def added(op: str, output: str, *inputs: str, **attrs: Any) -> str:
        name = f"{step.name}/{op}{len(body.node_def)}"
        return f"{body.node_def.add(name=name, op=op, input=inputs, attr=attrs).name}:{output}:0"

    def constant(value: np.ndarray) -> str:
        tensor = tf.make_tensor_proto(value)
        return added("Const", "output", value=_Attr(tensor=tensor), dtype=_Attr(type=tensor.dtype))

    floats, (x, dy) = _Attr(type=_FLOAT32), product.input[:2]
    readers = [f"^{n.name}" for n in body.node_def if weights in n.input and n is not step]
    step.input[:] = [
        added(
            "Transpose",
            "y",
            x,
            constant(np.array([1, 0], np.int32)),
            T=floats,
            Tperm=_Attr(type=_INT32),
        ),
        added("Neg", "y", dy, T=floats),
        constant(np.zeros(shape[1], np.float32)),
        weights,
        *readers,
    ]
    private.use_onednn_multiply_add(step)
    body.ret[results[0]] = f"{step.name}:product:0"
    body.node_def.remove(product)


def _uses(body: Any) -> collections.Counter[str]:
    return collections.Counter(
        [*body.ret.values(), *(name for node in body.node_def for name in node.input)]
    )


def speed_up_input_gradients(body: Any) -> None:
    """With a tall `w`, as after a `Flatten`, oneDNN's batched kernel halves the time of `dy w'`."""
    editor = Editor(body)
    for product in [node for node in body.node_def if node.op == "MatMul"]:
        attr, shape = product.attr, editor.spec(product.input[1]).shape
        is_gradient = attr["transpose_b"].b and not attr["transpose_a"].b
        if is_gradient and sessions.is_heavy_matrix(shape) and shape[0] >= _TALL * shape[1]:
            made = editor.add(
                lambda x, y: tf.raw_ops.BatchMatMulV2(x=x, y=y, adj_y=True), product.input[:2]
            )
            editor.replace(product, *made)
