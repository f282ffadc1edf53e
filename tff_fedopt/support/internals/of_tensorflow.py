"""What we rely on of TensorFlow's graphs and sessions, and of protobuf, beyond their docs."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.internal import api_implementation
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.framework import auto_control_deps_utils, ops
from tensorflow.python.util import tf_stack

from tff_fedopt.support import memory

OUTPUT_SHAPES, INPUT_SHAPES = "_output_shapes", "_input_shapes"
"""The attributes that hold what is known of a node's shapes, and of a function's."""
MUST_COMPILE = "_XlaMustCompile"
"""The attribute that has XLA compile a call."""
OWN_OPS = "TffFedopt"
"""How the names of the ops that we register begin."""
SINGLE_THREADED_EXECUTOR = "SINGLE_THREADED_EXECUTOR"
IN_PLACE = {
    f"TensorScatter{kind}": getattr(tf.raw_ops, f"Inplace{kind}")
    for kind in ("Add", "Sub", "Update")
}
"""For each scatter of whole rows, the op that writes into its input and checks no index."""
POOLING_TIE = 1e-5
"""In 3-D, each value that is this near its window's maximum has the whole gradient."""
_EXTRACT_STACK = tf_stack.extract_stack


def allow_deep_protos() -> None:
    """Protobuf now stops at 100 levels of nesting, which TFF's composed aggregators exceed."""
    if api_implementation.Type() != "python":
        api_implementation._c_module.SetAllowOversizeProtos(True)


def remember_types() -> None:
    """TFF decodes a model's types anew at each node of a computation, whenever that is called."""
    from tensorflow_federated.proto.v0 import computation_pb2
    from tensorflow_federated.python.core.impl.types import type_serialization

    decode = type_serialization.deserialize_type
    known = functools.lru_cache(1024)(lambda text: decode(computation_pb2.Type.FromString(text)))
    type_serialization.deserialize_type = lambda proto: known(proto.SerializeToString())


@contextlib.contextmanager
def fast_tracing() -> Iterator[None]:
    """Collects no garbage, and records no op's Python stack, which serialising would lose."""
    none = _EXTRACT_STACK(sys.getrecursionlimit())
    before, tf_stack.extract_stack = tf_stack.extract_stack, lambda stacklevel=1: none
    try:
        with memory.uncollected():
            yield
    finally:
        if before is _EXTRACT_STACK:  # whichever thread began it
            tf_stack.extract_stack = before


def autograph_left_to_keras[F: Callable[..., Any]](function: F) -> F:
    """Like `do_not_convert`, but Keras 2 still converts the layers, losses and metrics it calls."""
    return autograph.call_with_unspecified_conversion_status(function)


def with_autograph[F: Callable[..., Any]](function: F) -> F:
    """As in a `tf.function`, but traced into the caller's graph."""
    return autograph.convert(recursive=True)(function)


def variables_written_by(call: tf.Operation) -> set[str]:
    """The names of the handles that the function does not only read."""
    _, written = auto_control_deps_utils.get_read_write_resource_inputs(call)
    return {handle.name for handle in written}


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


def create_op(op_type: str, inputs: Sequence[tf.Tensor], attrs: dict[str, Any]) -> tf.Operation:
    """`Graph.create_op`, which would inspect its own signature at every call."""
    return tf.compat.v1.get_default_graph()._create_op_internal(op_type, list(inputs), attrs=attrs)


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


def use_onednn_max_pool(pool: tf.compat.v1.NodeDef, gradient: tf.compat.v1.NodeDef) -> list[str]:
    """Switches two nodes of a function to the internal ops, and gives the gradient's new inputs.

    One more tells it the places of the maxima.
    """
    for node in (pool, gradient):
        node.op = f"_MklNative{node.op}"
        node.attr["_kernel"].s = b"MklNameChangeOp"
        node.attr["workspace_enabled"].b = True
        node.attr.pop(OUTPUT_SHAPES, None)
    return [*gradient.input[:3], f"{pool.name}:workspace:0", *gradient.input[3:]]
