"""What we rely on of TensorFlow's graphs and sessions, and of protobuf, beyond their docs."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.internal import api_implementation
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.framework import ops

OUTPUT_SHAPES, INPUT_SHAPES = "_output_shapes", "_input_shapes"
"""The attributes that hold what is known of a node's shapes, and of a function's."""
MUST_COMPILE = "_XlaMustCompile"
"""The attribute that has XLA compile a call."""
SINGLE_THREADED_EXECUTOR = "SINGLE_THREADED_EXECUTOR"
IN_PLACE = {
    f"TensorScatter{kind}": getattr(tf.raw_ops, f"Inplace{kind}")
    for kind in ("Add", "Sub", "Update")
}
"""For each scatter of whole rows, the op that writes into its input and checks no index."""


def allow_deep_protos() -> None:
    """Protobuf now stops at 100 levels of nesting, which TFF's composed aggregators exceed."""
    if api_implementation.Type() != "python":
        api_implementation._c_module.SetAllowOversizeProtos(True)


def computation_proto(serialised: bytes) -> Any:
    """For `tff.framework.deserialize_computation`, whose argument's class has no public name."""
    from tensorflow_federated.proto.v0 import computation_pb2

    return computation_pb2.Computation.FromString(serialised)


def session_callable(
    session: tf.compat.v1.Session, feeds: Sequence[tf.Tensor], fetches: Sequence[tf.Tensor]
) -> Callable[..., list[Any]]:
    """Like `Session.make_callable`, which re-parses its feeds in Python on every call."""
    options = config_pb2.CallableOptions(
        feed=[tensor.name for tensor in feeds], fetch=[tensor.name for tensor in fetches]
    )
    function = session._make_callable_from_options(options)
    weakref.finalize(function, session.close)  # also at exit, while TensorFlow is still loaded
    return function


def set_attr(op: tf.Operation, name: str, text: str) -> None:
    """On an op that was made by its own function, and so is known to any `GradientTape`."""
    op._set_attr(name, tf.compat.v1.AttrValue(s=text.encode()))


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tf.custom_gradient`, whose registry would keep every graph that it was called in."""

    @tf.autograph.experimental.do_not_convert
    def call(*arguments: Any) -> Any:
        results = tf.custom_gradient(function)(*arguments)
        if tf.is_symbolic_tensor(first := tf.nest.flatten(results)[0]):
            graph, name = first.graph, first.op.get_attr("_gradient_op_type").decode()
            while isinstance(graph, tf.__internal__.FuncGraph):
                graph = graph.outer_graph
            entry = ops._gradient_registry._registry[name]
            graph.add_to_collection("custom_gradients", entry["type"])
            gradient: Any = weakref.ref(entry["type"])
            entry["type"] = lambda *upstream: gradient()(*upstream)
        return results

    return call


def serialised_options(options: tf.data.Options) -> bytes:
    """For the `OptionsDataset` op; `Dataset.with_options` takes far longer than the op."""
    return options._to_proto().SerializeToString()


def _use_onednn(node: tf.compat.v1.NodeDef, op: str) -> None:
    node.op = op
    node.attr["_kernel"].s = b"MklNameChangeOp"


def use_onednn_product(product: tf.compat.v1.NodeDef) -> None:
    _use_onednn(product, "_MklMatMul")


def use_onednn_max_pool(pool: tf.compat.v1.NodeDef, gradient: tf.compat.v1.NodeDef) -> None:
    """Switches two nodes of a function to the internal ops, which share the places of maxima."""
    for node in (pool, gradient):
        _use_onednn(node, f"_MklNative{node.op}")
        node.attr["workspace_enabled"].b = True
        node.attr.pop(OUTPUT_SHAPES, None)
    gradient.input.insert(3, f"{pool.name}:workspace:0")
