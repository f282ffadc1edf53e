"""Reading GraphDef and FunctionDef protos."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tff_fedopt.support.internals import of_tensorflow

Node: TypeAlias = tf.compat.v1.NodeDef  # noqa: UP040 (also used as a value)
_LAYER, MARK = "_tff_fedopt_layer", "_tff_fedopt_mark"
_OWN_SCOPES = re.compile(r"(while|cond|import|subcomputation|gradients|gradient_tape)(_\d+)*")


def producer(reference: str) -> str:
    """The node named by an input such as `^init`, `add:0` or `add:z:0`."""
    return reference.lstrip("^").partition(":")[0]


def every_node(graph_def: tf.compat.v1.GraphDef) -> Iterator[Node]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def needed_in_order(
    nodes: Sequence[Node], roots: Iterable[str], known: Container[str], control: bool
) -> list[Node]:
    """The nodes that `roots` depend on, each after its inputs and otherwise as written."""
    by_name = {node.name: node for node in nodes if node.name not in known}

    def walk(starts: Iterable[str]) -> Iterator[str]:
        seen: set[str] = set()
        stack = [(name, False) for name in starts][::-1]
        while stack:
            name, inputs_done = stack.pop()
            if inputs_done:
                yield name
            elif name in by_name and name not in seen:
                seen.add(name)
                stack.append((name, True))
                stack.extend(
                    (producer(source), False)
                    for source in by_name[name].input[::-1]
                    if control or not source.startswith("^")
                )

    needed = set(walk(map(producer, roots)))
    return [by_name[name] for name in walk(name for name in by_name if name in needed)]


def output_index(node: Node, reference: str) -> int:
    """The position, among all outputs of `node`, of the one that `reference` names."""
    _, *path = reference.split(":")
    if len(path) < 2:
        return int(path[0]) if path else 0
    before = itertools.takewhile(lambda output: output[0] != path[0], _outputs(node))
    return sum(len(types) for _, types in before) + int(path[1])


def output_names(node: Node) -> list[str]:
    """As a function refers to them, after the node's name: such as `z:0`."""
    return [f"{name}:{index}" for name, types in _outputs(node) for index in range(len(types))]


def input_names(node: Node) -> list[str]:
    return [arg.name for arg in tf.compat.v1.get_default_graph().op_def_for_type(node.op).input_arg]


def public_attrs(node: Node) -> dict[str, Any]:
    """The attributes of the op itself, without placement and optimiser hints."""
    return {name: value for name, value in node.attr.items() if not name.startswith("_")}


def shapes_attr(node: Node, name: str = of_tensorflow.OUTPUT_SHAPES) -> list[tf.TensorShape]:
    if name not in node.attr:
        return []
    return [tf.TensorShape(shape) for shape in node.attr[name].list.shape]


def called_functions(node: Node) -> list[str]:
    names = [function.name for attr in node.attr.values() for function in attr.list.func]
    return names + [attr.func.name for attr in node.attr.values() if attr.HasField("func")]


def _layer_of(node: Node) -> str:
    """The name scopes that the node was first made in, which Keras names after its layers."""
    if _LAYER in node.attr:
        return node.attr[_LAYER].s.decode()
    return "/".join(name for name in node.name.split("/")[:-1] if not _OWN_SCOPES.fullmatch(name))


def attrs_of_copy(node: Node) -> dict[str, Any]:
    """The layer is one of them: as part of a name it would steer TensorFlow's optimisers."""
    ours = {MARK: node.attr[MARK]} if MARK in node.attr else {}
    return public_attrs(node) | ours | {_LAYER: tf.compat.v1.AttrValue(s=_layer_of(node).encode())}


def forget_layers(graph_def: tf.compat.v1.GraphDef) -> None:
    """Or equal nodes of different layers would not be merged."""
    for node in every_node(graph_def):
        node.attr.pop(_LAYER, None)


def described(node: Node) -> str:
    """As the start of a sentence."""
    layer = _layer_of(node)
    return f"In {layer}, " * bool(layer) + f"TensorFlow's {node.op} op"


def parameter_spec(function: Any, index: int) -> tf.TensorSpec:
    """The dtype, and what is known of the shape, of a parameter of a FunctionDef."""
    known = index in function.arg_attr and shapes_attr(function.arg_attr[index])
    return tf.TensorSpec(known[0] if known else None, function.signature.input_arg[index].type)


def branches(node: Node) -> list[str]:
    """The functions of a Case or an If, in the order of the selector's values."""
    if "branches" in node.attr:
        return [function.name for function in node.attr["branches"].list.func]
    return [node.attr[attr].func.name for attr in ("else_branch", "then_branch")]


def output_dtypes(node: Node) -> list[tf.DType]:
    return [tf.as_dtype(number) for _, types in _outputs(node) for number in types]


def _outputs(node: Node) -> Iterator[tuple[str, Sequence[int]]]:
    """Each named output of the op, with the type of each tensor in it."""
    for output in tf.compat.v1.get_default_graph().op_def_for_type(node.op).output_arg:
        if output.type_list_attr:
            yield output.name, node.attr[output.type_list_attr].list.type
        else:
            count = node.attr[output.number_attr].i if output.number_attr else 1
            yield output.name, [output.type or node.attr[output.type_attr].type] * count
