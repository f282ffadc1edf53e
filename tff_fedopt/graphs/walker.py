"""Evaluating a GraphDef node by node."""

import abc
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.nodes import Node


class Walker(abc.ABC):
    """Subclasses say what a node does; `scope` is theirs, and is only passed along."""

    follows_control_inputs = True

    def __init__(self, graph_def: tf.compat.v1.GraphDef):
        self._nodes = list(graph_def.node)
        self._library = {
            function.signature.name: function for function in graph_def.library.function
        }

    @abc.abstractmethod
    def _node(self, scope: Any, node: Node, inputs: list[Any]) -> list[Any]: ...

    def _evaluate(
        self,
        scope: Any,
        body: Sequence[Node],
        known: dict[str, list[Any]],
        fetches: Sequence[str],
        targets: Sequence[str] = (),
    ) -> list[Any]:
        by_name, control = {node.name: node for node in body}, self.follows_control_inputs

        def value_of(reference: str) -> Any:
            name = nodes.producer(reference)
            index = nodes.output_index(by_name[name], reference) if name in by_name else 0
            return known[name][index]

        for node in nodes.needed_in_order(
            body, [*fetches, *(targets if control else ())], known, control
        ):
            inputs = [value_of(source) for source in node.input if not source.startswith("^")]
            known[node.name] = self._node(scope, node, inputs)
        return [value_of(fetch) for fetch in fetches]

    def _call(self, scope: Any, name: str, arguments: Sequence[Any]) -> list[Any]:
        function = self._library[name]
        parameters, results = function.signature.input_arg, function.signature.output_arg
        known = {p.name: [value] for p, value in zip(parameters, arguments, strict=True)}
        fetches = [function.ret[result.name] for result in results]
        targets = list(function.control_ret.values())
        return self._evaluate(scope, list(function.node_def), known, fetches, targets)
