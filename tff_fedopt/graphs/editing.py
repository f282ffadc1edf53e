"""Changing a GraphDef, or a function in its library, in place."""

import collections
import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals.of_tensorflow import INPUT_SHAPES, OUTPUT_SHAPES

_ADDED = re.compile(r"added_\d+/")


class Editor:
    """Tensors are named as nodes' inputs name them. The graph must have its shapes.

    A node's inputs may be changed only by `set_inputs`.
    """

    def __init__(self, owner: Any):
        self._function: Any = owner if hasattr(owner, "signature") else None
        self.nodes = owner.node_def if self._function else owner.node
        self._results = owner.ret if self._function else {}
        self._by_name = {node.name: node for node in self.nodes}

    @functools.cached_property
    def _readers(self) -> dict[str, dict[str, None]]:
        """The names of all the nodes that have ever read each source."""
        found: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for name, node in self._by_name.items():
            for source in node.input:
                found[source][name] = None
        return found

    @functools.cached_property
    def _prefixes(self) -> set[str]:
        return {name[: part.end()] for name in self._by_name for part in _ADDED.finditer(name)}

    def maker(self, source: str, *ops: str) -> Node | None:
        node = self._by_name.get(nodes.producer(source))
        return node if node is not None and node.op in ops else None

    def is_parameter(self, source: str) -> bool:
        return nodes.producer(source) not in self._by_name

    def readers(self, source: str) -> list[Node]:
        found = map(self._by_name.get, self._readers[source])
        return [node for node in found if node is not None and source in node.input]

    def uses(self, source: str) -> int:
        inputs = [name for node in self.readers(source) for name in node.input]
        return [*inputs, *self._results.values()].count(source)

    def sole_reader(self, node: Node, op: str, position: int) -> Node | None:
        """The op that takes the node's output at that position, if the output has no other use."""
        made = self.output(node)
        readers = [r for r in self.readers(made) if r.op == op and r.input[position] == made]
        return readers[0] if readers and self.uses(made) == 1 else None

    def depends(self, node: Node, other: Node) -> bool:
        """Whether `node` is `other`, or can only run after it."""
        seen, pending = set(), [node.name]
        while pending and other.name not in seen:
            if (name := pending.pop()) not in seen and name in self._by_name:
                seen.add(name)
                pending += map(nodes.producer, self._by_name[name].input)
        return other.name in seen

    def spec(self, source: str) -> tf.TensorSpec:
        if self.is_parameter(source):
            names = [parameter.name for parameter in self._function.signature.input_arg]
            return nodes.parameter_spec(self._function, names.index(source))
        node = self._by_name[nodes.producer(source)]
        index, dtypes = nodes.output_index(node, source), nodes.output_dtypes(node)
        shapes = nodes.shapes_attr(node) or [None] * len(dtypes)
        return tf.TensorSpec(shapes[index], dtypes[index])

    def known_size(self, source: str) -> int:
        """The product of the sizes that are known; so, of a batch, one example's."""
        shape = self.spec(source).shape
        return math.prod(filter(None, shape if shape.rank else ()))

    def set_shape(self, source: str, shape: tf.TensorShape) -> None:
        node = self._by_name[nodes.producer(source)]
        known = node.attr[OUTPUT_SHAPES].list.shape[nodes.output_index(node, source)]
        known.CopyFrom(shape.merge_with(tf.TensorShape(known)).as_proto())

    def add(
        self, build: Callable[..., Any], sources: Sequence[str], after: Sequence[str] = ()
    ) -> list[str]:
        """The results of `build(*sources)`, whose ops are added, to run `after` those others."""
        with tf.Graph().as_default() as graph:
            fed = [tf.compat.v1.placeholder(s.dtype, s.shape) for s in map(self.spec, sources)]
            results = tf.nest.flatten(build(*fed))
        prefix, made = self._prefix(sources[0]), graph.as_graph_def(add_shapes=True)
        given = dict(zip([tensor.op.name for tensor in fed], sources, strict=True))
        by_name = {node.name: node for node in made.node}

        def renamed(source: str) -> str:
            name, _, index = source.partition(":")
            if name.startswith("^"):
                return f"^{prefix}{name[1:]}"
            return given.get(name) or prefix + self.output(by_name[name], int(index or 0))

        for node in made.node:
            if node.name not in given:
                inputs = [*map(renamed, node.input), *(f"^{nodes.producer(s)}" for s in after)]
                self.add_node(name=prefix + node.name, op=node.op, input=inputs, attr=node.attr)
        return [renamed(tensor.name) for tensor in results]

    def add_node(self, name: str, **fields: Any) -> Node:
        node = self._by_name[name] = self.nodes.add(name=name, **fields)
        self.set_inputs(node, list(node.input))
        return node

    def set_inputs(self, node: Node, sources: Sequence[str]) -> None:
        node.input[:] = sources
        for source in sources:
            self._readers[source][node.name] = None

    def add_like(self, node: Node, sources: Sequence[str]) -> Node:
        """The same op on other sources of the same shapes."""
        name = self._prefix(node.name) + node.op
        return self.add_node(name=name, op=node.op, input=sources, attr=node.attr)

    def _prefix(self, source: str) -> str:
        """It depends on this graph alone, since TensorFlow orders the terms of a sum by name."""
        prefixes = (f"{nodes.producer(source)}/added_{number}/" for number in itertools.count())
        self._prefixes.add(unused := next(p for p in prefixes if p not in self._prefixes))
        return unused

    def output(self, node: Node, index: int = 0) -> str:
        if self._function:
            return f"{node.name}:{nodes.output_names(node)[index]}"
        return f"{node.name}:{index}" if index else node.name

    def replace(self, node: Node, *sources: str) -> None:
        """Whatever used the node's outputs, or waited for it, now does so with `sources`."""
        renamed = {self.output(node, index): source for index, source in enumerate(sources)}
        renamed[f"^{node.name}"] = f"^{nodes.producer(sources[0])}"
        for reader in (reader for old in renamed for reader in self.readers(old)):
            self.set_inputs(reader, [renamed.get(name, name) for name in reader.input])
        self._results.update(
            {k: renamed[old] for k, old in self._results.items() if old in renamed}
        )
        self.remove(node)

    def remove(self, node: Node) -> None:
        self.nodes.remove(self._by_name.pop(node.name))

    def prune(self) -> None:
        """Removes the nodes that a function does not need."""
        roots = [*self._results.values(), *self._function.control_ret.values()]
        needed = {node.name for node in nodes.needed_in_order(self.nodes, roots, (), control=True)}
        for index in reversed(range(len(self.nodes))):
            if (name := self.nodes[index].name) not in needed:
                del self.nodes[index], self._by_name[name]


class Loop:
    """A While `node`, the graph or function `outside` it, and its body, which is `inside`."""

    def __init__(self, outside: Editor, node: Node, condition: Any, body: Any):
        self.outside, self.node, self.condition, self.body = outside, node, condition, body
        self.inside = Editor(body)

    def carry_also(self, first: str) -> tuple[str, str]:
        """Adds a variable. Gives its name inside, as parameter and result, and its last value."""
        position, spec = len(self.body.signature.input_arg), self.outside.spec(first)
        name, dtype = f"carried_{position}", spec.dtype.as_datatype_enum
        shape = spec.shape.as_proto()
        sources = list(self.node.input)
        self.outside.set_inputs(self.node, [*sources[:position], first, *sources[position:]])
        self.node.attr["T"].list.type.append(dtype)
        for shapes in ("output_shapes", OUTPUT_SHAPES):
            self.node.attr[shapes].list.shape.append(shape)
        for function in (self.condition, self.body):
            function.signature.input_arg.add(name=name, type=dtype)
            function.arg_attr[position].attr[OUTPUT_SHAPES].list.shape.append(shape)
            if INPUT_SHAPES in function.attr:
                function.attr[INPUT_SHAPES].list.shape.append(shape)
        self.body.signature.output_arg.add(name=name, type=dtype)
        return name, self.outside.output(self.node, position)


def drop_uncalled(graph_def: tf.compat.v1.GraphDef) -> None:
    functions = graph_def.library.function
    unused, pending = {f.signature.name: f for f in functions}, list(graph_def.node)
    while pending:
        node = pending.pop()
        for name in unused.keys() & {node.op, *nodes.called_functions(node)}:
            pending += unused.pop(name).node_def
    for index in reversed(range(len(functions))):
        if functions[index].signature.name in unused:
            del functions[index]
