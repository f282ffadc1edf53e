"""Rewrites of loop bodies that make up for gaps in TensorFlow, and change at most rounding."""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt import private
from tff_fedopt.graphs import nodes
from tff_fedopt.runtime import fusion, row_loops, sessions

_IN_PLACE = {f"TensorScatter{kind}": f"Inplace{kind}" for kind in ("Add", "Sub", "Update")}
_COPYING_READERS = {"GatherV2", "GatherNd", "Shape", "MatMul", "SparseTensorDenseMatMul"}
_Attr = tf.compat.v1.AttrValue
_INT32, _FLOAT32 = tf.int32.as_datatype_enum, tf.float32.as_datatype_enum


def rewritten(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Changes `graph_def`, which must have its shapes, and returns it."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    bodies = []
    for owner in (graph_def.node, *(function.node_def for function in functions.values())):
        for loop in [node for node in owner if node.op.endswith("While")]:
            body = functions[loop.attr["body"].func.name]
            bodies.append(body)
            _pair_max_pools(body)
            _scale_before_products(body)
            _speed_up_weight_gradients(body)
            for position in range(len(body.signature.input_arg)):
                scatter, is_outermost = _sole_scatter(body, position), owner is graph_def.node
                if scatter is None or (
                    is_outermost
                    and row_loops.keep_changes_apart(graph_def, loop, position, scatter)
                ):
                    continue
                _scatter_in_place(body, position, scatter)
                copy = owner.add(
                    name=f"{loop.name}/own_{position}", op="DeepCopy", input=[loop.input[position]]
                )
                copy.attr["T"].type = body.signature.input_arg[position].type
                loop.input[position] = copy.name if is_outermost else f"{copy.name}:y:0"
    fusion.fuse(graph_def, bodies)
    return graph_def


def _sole_scatter(body: Any, position: int) -> nodes.Node | None:
    """What writes some rows of a loop's variable, if nothing else writes or holds on to it."""
    by_name = {node.name: node for node in body.node_def}
    argument, result = (
        body.signature.input_arg[position].name,
        body.signature.output_arg[position].name,
    )
    scatter = by_name.get(nodes.producer(body.ret[result]))
    if scatter is None or scatter.op not in _IN_PLACE or scatter.input[0] != argument:
        return None
    readers = [node for node in body.node_def if argument in node.input and node is not scatter]
    indices = by_name.get(nodes.producer(scatter.input[1]))
    shapes = nodes.shapes_attr(indices, "_output_shapes") if indices else []
    whole_rows = len(shapes) == 1 and shapes[0].is_subtype_of(tf.TensorShape([None, 1]))
    unshared = argument not in body.ret.values() and _uses(body)[body.ret[result]] == 1
    only_copied = {reader.op for reader in readers} <= _COPYING_READERS
    return scatter if whole_rows and unshared and only_copied else None


def _scatter_in_place(body: Any, position: int, scatter: nodes.Node) -> None:
    """A scatter copies its whole tensor, such as an embedding. A loop's own copy needs no more."""
    readers = [n for n in body.node_def if scatter.input[0] in n.input and n is not scatter]
    cast = body.node_def.add(name=f"{scatter.name}/int32", op="Cast", input=[scatter.input[1]])
    cast.attr["SrcT"].type, cast.attr["DstT"].type = scatter.attr["Tindices"].type, _INT32
    rows = body.node_def.add(name=f"{scatter.name}/rows", op="Squeeze", input=[f"{cast.name}:y:0"])
    rows.attr["T"].type, rows.attr["squeeze_dims"].list.i[:] = _INT32, [1]
    scatter.op, scatter.input[1] = _IN_PLACE[scatter.op], f"{rows.name}:output:0"
    scatter.input.extend(f"^{reader.name}" for reader in readers)
    del scatter.attr["Tindices"]
    body.ret[body.signature.output_arg[position].name] = f"{scatter.name}:y:0"


def _scale_before_products(body: Any) -> None:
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


def _speed_up_weight_gradients(body: Any) -> None:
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


def _pair_max_pools(body: Any) -> None:
    """In a loop, TensorFlow finds oneDNN's max-pool gradient only by luck; its own is 8x slower."""
    by_name = {node.name: node for node in body.node_def}
    for gradient in body.node_def:
        pool = gradient.op == "MaxPoolGrad" and by_name.get(nodes.producer(gradient.input[1]))
        if pool and pool.op == "MaxPool" and pool.attr["T"].type == _FLOAT32:
            window = pool.attr["ksize"].list.i
            if window[0] == window[3] == 1 and pool.attr["padding"].s != b"EXPLICIT":
                private.use_onednn_max_pool(pool, gradient)
