"""tf.data's reductions, read from a graph so that they can be replayed as loops."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes, sequences
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.graphs.scope import Value


def survey(graph_def: tf.compat.v1.GraphDef) -> tuple[set[str], bool]:
    """The scans that only feed a reduction; and whether any other dataset may hold a variable.

    Such a dataset uses the variable whenever it is iterated, so the variable has to be a real one.
    """
    fused, unfused, holds_variables = set(), set(), False
    for body in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        sources = {nodes.producer(n.input[0]) for n in body if n.op == "ReduceDataset"}
        for node in body:
            if node.op == "ScanDataset" and node.name in sources:
                fused.add(node.name)
            elif "Dataset" in node.op and node.op != "ReduceDataset":
                unfused.add(node.name)
                types = [t for attr in node.attr.values() for t in attr.list.type]
                holds_variables |= tf.resource.as_datatype_enum in types
    return fused - unfused, holds_variables or bool(fused & unfused)


@dataclasses.dataclass(frozen=True)
class Scan:
    node: Node
    inputs: list[Value]


class Fold:
    """The parts of a ScanDataset or ReduceDataset node."""

    def __init__(self, node: Node, inputs: list[Value], library: Mapping[str, Any]):
        size, self.function = len(node.attr["Tstate"].list.type), node.attr["f"].func.name
        self.initial, self.captured = inputs[1 : 1 + size], inputs[1 + size :]
        step = library[self.function]
        specs = [nodes.parameter_spec(step, at) for at in range(len(step.signature.input_arg))]
        self.shapes = [spec.shape for spec in specs[:size]]
        item = specs[size : len(specs) - len(self.captured)]
        self.element = sequences.Element(item, range(len(item)), tf.nest.flatten)
