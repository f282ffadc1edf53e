"""Rewrites of loop bodies that make up for gaps in TensorFlow, and change at most rounding."""

import collections
from typing import Any

import tensorflow as tf

from tff_fedopt import private
from tff_fedopt.graphs import nodes

_IN_PLACE = {f"TensorScatter{kind}": f"Inplace{kind}" for kind in ("Add", "Sub", "Update")}
_COPYING_READERS = {"GatherV2", "GatherNd", "Shape", "MatMul"}
_INT32 = tf.int32.as_datatype_enum


def rewritten(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Changes `graph_def`, which must have its shapes, and returns it."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    for owner in (graph_def.node, *(function.node_def for function in functions.values())):
        for loop in [node for node in owner if node.op.endswith("While")]:
            body = functions[loop.attr["body"].func.name]
            _pair_max_pools(body)
            _scale_before_products(body)
            for position in range(len(body.signature.input_arg)):
                if _scatter_in_place(body, position):
                    copy = owner.add(
                        name=f"{loop.name}/own_{position}",
                        op="DeepCopy",
                        input=[loop.input[position]],
                    )
                    copy.attr["T"].type = body.signature.input_arg[position].type
                    loop.input[position] = (
                        copy.name if owner is graph_def.node else f"{copy.name}:y:0"
                    )
    return graph_def


def _scatter_in_place(body: Any, position: int) -> bool:
    """A scatter copies its whole tensor, such as an embedding. A loop's own copy needs no more."""
    by_name = {node.name: node for node in body.node_def}
    argument, result = (
        body.signature.input_arg[position].name,
        body.signature.output_arg[position].name,
    )
    scatter = by_name.get(nodes.producer(body.ret[result]))
    if scatter is None or scatter.op not in _IN_PLACE or scatter.input[0] != argument:
        return False
    readers = [node for node in body.node_def if argument in node.input and node is not scatter]
    indices = by_name.get(nodes.producer(scatter.input[1]))
    shapes = nodes.shapes_attr(indices, "_output_shapes") if indices else []
    whole_rows = len(shapes) == 1 and shapes[0].is_subtype_of(tf.TensorShape([None, 1]))
    # Nothing else may hold on to the tensor, before or after.
    unshared = argument not in body.ret.values() and _uses(body)[body.ret[result]] == 1
    if not (whole_rows and unshared and {reader.op for reader in readers} <= _COPYING_READERS):
        return False
    cast = body.node_def.add(name=f"{scatter.name}/int32", op="Cast", input=[scatter.input[1]])
    cast.attr["SrcT"].type, cast.attr["DstT"].type = scatter.attr["Tindices"].type, _INT32
    rows = body.node_def.add(name=f"{scatter.name}/rows", op="Squeeze", input=[f"{cast.name}:y:0"])
    rows.attr["T"].type, rows.attr["squeeze_dims"].list.i[:] = _INT32, [1]
    scatter.op, scatter.input[1] = _IN_PLACE[scatter.op], f"{rows.name}:output:0"
    scatter.input.extend(f"^{reader.name}" for reader in readers)
    del scatter.attr["Tindices"]
    body.ret[result] = f"{scatter.name}:y:0"
    return True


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
    for node in body.node_def:
        node.input[:] = [replaced.get(name, name) for name in node.input]


def _uses(body: Any) -> collections.Counter[str]:
    return collections.Counter(
        [*body.ret.values(), *(name for node in body.node_def for name in node.input)]
    )


def _pair_max_pools(body: Any) -> None:
    """In a loop, TensorFlow finds oneDNN's max-pool gradient only by luck; its own is 8x slower."""
    by_name = {node.name: node for node in body.node_def}
    for gradient in body.node_def:
        pool = gradient.op == "MaxPoolGrad" and by_name.get(nodes.producer(gradient.input[1]))
        if pool and pool.op == "MaxPool" and pool.attr["T"].type == tf.float32.as_datatype_enum:
            window = pool.attr["ksize"].list.i
            if window[0] == window[3] == 1 and pool.attr["padding"].s != b"EXPLICIT":
                private.use_onednn_max_pool(pool, gradient)
