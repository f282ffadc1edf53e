"""Traces the steps of a plan into the current TensorFlow graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.backends.plan import values
from tff_fedopt.backends.plan.steps import Call, Constant, Loop, Map, Reduce, Slot, Step
from tff_fedopt.graphs import nodes, sequences
from tff_fedopt.graphs.replay import Replay
from tff_fedopt.graphs.scope import Scope, Value

type Known = dict[Slot, Value]


def trace(scope: Scope, steps: Iterable[Step], known: Known) -> Known:
    """Adds the outputs of `steps` to a copy of `known`."""
    known = dict(known)
    for step in steps:
        match step:
            case Constant():
                outputs = [tf.constant(step.value, values.tensor_spec(step.outputs[0].type).dtype)]
            case Call():
                outputs = _call(scope, step.computation, [known[slot] for slot in step.inputs])
            case Reduce():
                outputs = _reduce(scope, step, known)
            case Map():
                outputs = [_map(scope, step, known)]
            case _:
                raise NotImplementedError("An aggregate cannot be part of a local function.")
        known.update(zip(step.outputs, outputs, strict=True))
    return known


def trace_body(
    scope: Scope, loop: Loop, known: Known, carry: Sequence[Value], element: Sequence[Value]
) -> list[Value]:
    bound = dict(zip([*loop.carry, *loop.element], [*carry, *element], strict=True))
    known = trace(scope, loop.body, known | bound)
    return [known[slot] for slot in loop.results]


def _tensor_names(binding: Any) -> list[str]:
    match binding.WhichOneof("binding"):
        case "tensor":
            return [binding.tensor.tensor_name]
        case "sequence":
            return [binding.sequence.variant_tensor_name]
    return [name for element in binding.struct.element for name in _tensor_names(element)]


def _graph_of(computation: Any) -> tf.compat.v1.GraphDef:
    graph_def = tf.compat.v1.GraphDef()
    computation.graph_def.Unpack(graph_def)
    return graph_def


def passed_through(computation: Any) -> dict[int, int]:
    """By the position of each result that is only an argument, the position of that."""
    sources = {
        node.name: node.input[0]
        for node in _graph_of(computation).node
        if node.op == "Identity" and len(node.input) == 1
    }
    arguments = {nodes.producer(n): i for i, n in enumerate(_tensor_names(computation.parameter))}
    found = {}
    for position, name in enumerate(map(nodes.producer, _tensor_names(computation.result))):
        while name in sources:
            name = nodes.producer(sources[name])
        if name in arguments:
            found[position] = arguments[name]
    return found


def _call(scope: Scope, computation: Any, arguments: Sequence[Value]) -> list[Value]:
    graph_def = _graph_of(computation)
    feeds = dict(zip(_tensor_names(computation.parameter), arguments, strict=True))
    if computation.session_token_tensor_name:
        feeds[computation.session_token_tensor_name] = tf.constant("")
    replay = Replay(graph_def, scope)
    if computation.initialize_op:
        replay.run(feeds, [], [computation.initialize_op])
    return replay.run(feeds, _tensor_names(computation.result))


def _reduce(scope: Scope, loop: Reduce, known: Known) -> list[Value]:
    (sequence,) = loop.inputs
    return scope.fold(
        known[sequence],
        values.element_of(sequence.type.element),
        [known[slot] for slot in loop.initial],
        [tf.TensorShape(slot.type.shape) for slot in loop.carry],
        lambda inner, carry, element: trace_body(inner, loop, known, carry, element),
    )


def _map(scope: Scope, loop: Map, known: Known) -> Value:
    (sequence,), (result,) = loop.inputs, loop.outputs
    element = values.element_of(sequence.type.element)

    def function(index: tf.Tensor, components: Sequence[tf.Tensor]) -> Any:
        inner = Scope(scope.randomness.in_iteration(index))
        outputs = inner.sealed(trace_body(inner, loop, known, [], element.tensors(components)))
        return values.as_element(result.type.element, iter(outputs))

    dataset = sequences.as_sequence(known[sequence]).dataset(element).enumerate()
    mapped = dataset.map(tf.autograph.experimental.do_not_convert(function))
    return tf.data.experimental.to_variant(mapped)
