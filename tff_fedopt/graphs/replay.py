"""Retraces a serialised graph into the current one, as a function of its inputs alone.

Calls are inlined, variables become the tensors they would hold, and random ops take an explicit
seed. What was overwritten, such as the initialisers of a model whose weights are then assigned,
is left unconnected and never runs.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes, sequences, sparse_rows, stateful
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.graphs.randomness import RANDOM_OPS
from tff_fedopt.graphs.reductions import Fold, Scan, survey
from tff_fedopt.graphs.scope import Scope, Value, as_tensor
from tff_fedopt.graphs.variables import VARIABLE_OPS, Cell, on_real_variables, real_variable
from tff_fedopt.graphs.walker import Walker
from tff_fedopt.support.internals.of_tensorflow import create_op
from tff_fedopt.support.tensors import Tensors

_PASS_THROUGH = {"Identity", "IdentityN", "Snapshot", "StopGradient", "PreventGradient", "NoOp"}
_REPEATED = {"Const", "Shape", "Cast", "AddV2", "Sub", "Mul", "RealDiv", "Pow", "Sqrt"}
_SLIGHT_BYTES = 100
_TABLE_NAMING = "container", "shared_name", "use_node_name_sharing"
_MODEL_METHODS = "forward_pass", "predict_on_batch"  # of TFF's models, as their functions are named


class Replay(Walker):
    """One run of a GraphDef. Its variables keep their values from one `run` to the next."""

    def __init__(self, graph_def: tf.compat.v1.GraphDef, scope: Scope):
        super().__init__(graph_def)
        self._scope, self._keeps_streams = scope, scope.randomness.keeps_streams
        self._fused_scans, self._real_variables = survey(graph_def)
        self._cells: dict[bytes | str, Cell] = {}
        self._resources: dict[str, list[Value]] = {}

    def run(
        self, feeds: Mapping[str, Value], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> list[Any]:
        """Like `Session.run`, by tensor name; only a node's sole output can be fed."""
        known = self._resources | {nodes.producer(name): [value] for name, value in feeds.items()}
        results = self._evaluate(self._scope, self._nodes, known, fetches, targets)
        self._resources = {
            name: values
            for name, values in known.items()
            if values and getattr(values[0], "dtype", None) == tf.resource
        }
        return results

    def _node(self, scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
        op = node.op
        if op in _PASS_THROUGH and not (
            sparse_rows.is_lower_bound(node) or nodes.MARK in node.attr
        ):
            return inputs
        if op == "VarHandleOp" and self._real_variables:
            return [real_variable(_spec_of(node))]
        if op == "VarHandleOp":
            name = node.attr["shared_name"].s or node.name
            return [self._cells.setdefault(name, Cell(_spec_of(node)))]
        if not self._keeps_streams and stateful.GENERATOR_OPS.fullmatch(op):
            return self._draw_afresh(scope, node, inputs)
        if op in VARIABLE_OPS and isinstance(inputs[0], Cell):
            return VARIABLE_OPS[op](node, *inputs)
        if op in RANDOM_OPS:
            return scope.randomness.draw(node, inputs)
        if op in stateful.MUTABLE_TABLES:
            attrs = {k: v for k, v in nodes.public_attrs(node).items() if k not in _TABLE_NAMING}
            fresh = Node(name=node.name, op=stateful.MUTABLE_TABLES[op], attr=attrs)
            return self._copy(scope, fresh, inputs)
        if op == "AddN":  # a nested function's unused results come back as gradients of zeros
            terms = [term for term in inputs if as_tensor(term).op.type != "ZerosLike"]
            if len(terms) == 1:
                return terms
        if op == "Mul" and (product := sparse_rows.scaled(*inputs)) is not None:
            return [product]
        if op in self._library:
            return self._call(scope, op, inputs)
        if op.endswith("PartitionedCall"):
            return self._call(scope, node.attr["f"].func.name, inputs)
        if op in ("While", "StatelessWhile"):
            return self._while(scope, node, inputs)
        if op in ("If", "StatelessIf", "Case", "StatelessCase"):
            return self._branch(scope, node, inputs)
        if op == "ScanDataset" and node.name in self._fused_scans:
            return [Scan(node, inputs)]
        if op == "ReduceDataset":
            return self._reduce(scope, node, inputs)
        if key := _key_if_slight(node, inputs):
            if key not in scope.made:
                scope.made[key] = self._copy(scope, node, inputs)
            return scope.made[key]
        return self._copy(scope, node, scope.randomness.seeded(node, inputs))

    def _call(self, scope: Scope, name: str, arguments: Sequence[Any]) -> list[Any]:
        outside = self._keeps_streams
        self._keeps_streams &= not any(method in name for method in _MODEL_METHODS)
        results = super()._call(scope, name, arguments)
        self._keeps_streams = outside
        return results

    def _draw_afresh(self, scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
        """A generator's op, on a counter and a key that come from the scope's seed."""
        state = tf.concat([tf.zeros([1], tf.int64), scope.randomness.next_seed()], 0)
        if node.op == "RngReadAndSkip":
            return [state]
        return self._copy(scope, node, [Cell(tf.TensorSpec([3], tf.int64), state), *inputs[1:]])

    def _copy(self, scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
        stateful.require_safe(node)
        self._import_functions(node)

        def build(values: Sequence[Value]) -> tf.Operation:
            return create_op(node.op, [as_tensor(v) for v in values], nodes.attrs_of_copy(node))

        if stateful.is_stateful(node.op):
            with scope.after_effects():
                op = on_real_variables(inputs, build)
            scope.last_effect = [op]
        else:
            op = build(inputs)
        for tensor, shape in zip(op.outputs, nodes.shapes_attr(node), strict=False):
            tensor.set_shape(shape)
        return list(op.outputs)

    def _import_functions(self, node: Node) -> None:
        needed, pending = {}, nodes.called_functions(node)
        while pending:
            name = pending.pop()
            if name in self._library and name not in needed:
                needed[name] = self._library[name]
                for inner in needed[name].node_def:
                    if inner.op not in self._library and inner.op not in RANDOM_OPS:
                        stateful.require_safe(inner)
                    pending += [inner.op, *nodes.called_functions(inner)]
        if needed:
            graph_def = tf.compat.v1.GraphDef(library={"function": needed.values()})
            tf.graph_util.import_graph_def(graph_def, name="")

    def _while(self, scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
        declared = nodes.shapes_attr(node, "output_shapes") or [tf.TensorShape(None)] * len(inputs)
        state = _LoopState(inputs, declared)

        def call(attr: str, tensors: Tensors) -> Callable[[Scope], list[Value]]:
            return lambda inner: self._call(inner, node.attr[attr].func.name, state.enter(tensors))

        def build(traced: Callable[..., Tensors]) -> Tensors:
            def body(index: tf.Tensor, tensors: Tensors) -> list[Any]:
                step = call("body", tensors)
                return [index + 1, traced(lambda inner: state.leave(step(inner)), index)]

            def keep_going(index: tf.Tensor, tensors: Tensors) -> tf.Tensor:
                return traced(call("cond", tensors), index)[0]

            start = state.leave(inputs)
            return sequences.loop(keep_going, body, [tf.constant(0)], start, state.shapes)[1]

        return state.enter(scope.nested(build))

    def _reduce(self, scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
        source: Any = inputs[0]
        folds = [Fold(node, inputs, self._library)]
        if isinstance(source, Scan):  # what AutoGraph makes of `for element in dataset`
            source, folds = (
                source.inputs[0],
                [Fold(source.node, source.inputs, self._library), *folds],
            )
        cells = list({v: None for fold in folds for v in fold.captured if isinstance(v, Cell)})
        initial = [value for fold in folds for value in fold.initial] + cells
        state = _LoopState(initial, [shape for fold in folds for shape in fold.shapes])

        def body(inner: Scope, tensors: Tensors, item: list[Value]) -> Tensors:
            before, after = iter(state.enter(tensors)), []
            for fold in folds:
                own = [next(before) for _ in fold.initial]
                results = self._call(inner, fold.function, [*own, *item, *fold.captured])
                after += results[: len(own)]
                item = results[len(own) :]
            return state.leave(after + cells)

        results = scope.fold(source, folds[0].element, state.leave(initial), state.shapes, body)
        if self._real_variables:  # iterating the source may have changed them
            scope.last_effect = [result.op for result in results]
        end = len(initial) - len(cells)
        return state.enter(results)[end - len(folds[-1].initial) : end]

    def _branch(self, scope: Scope, node: Node, inputs: list[Value]) -> list[Value]:
        selector, *arguments = inputs
        names = nodes.branches(node)
        cells = {value: value.read() for value in arguments if isinstance(value, Cell)}
        results: list[Value] = []

        def branch(name: str, inner: Scope) -> list[Value]:
            for cell, before in cells.items():
                cell.write(before)
            results[:] = self._call(inner, name, arguments)
            tensors = [value for value in results if not isinstance(value, Cell)]
            # The constant gives a branch that has only side effects something to wait for.
            return [*tensors, *(cell.read() for cell in cells), tf.constant(True)]

        def build(traced: Callable[..., Tensors]) -> Tensors:
            branches = [lambda n=name: traced(lambda inner: branch(n, inner)) for name in names]
            if "branches" in node.attr:
                return tf.switch_case(selector, branches)
            return tf.cond(tf.cast(selector, tf.bool), branches[1], branches[0])

        tensors = iter(scope.nested(build))
        outputs = [value if isinstance(value, Cell) else next(tensors) for value in results]
        for cell in cells:
            cell.write(next(tensors))
        return outputs


def _key_if_slight(node: Node, inputs: Sequence[Any]) -> Hashable:
    """Equal for the constants, shapes and scalars that each weight or layer repeats."""
    if node.op not in _REPEATED or not all(isinstance(value, tf.Tensor) for value in inputs):
        return None
    if node.op != "Shape" and any(value.shape.rank != 0 for value in inputs):
        return None
    if node.op == "Const" and len(node.attr["value"].tensor.tensor_content) > _SLIGHT_BYTES:
        return None
    attrs = sorted(nodes.public_attrs(node).items())
    return node.op, *(v.ref() for v in inputs), *(a.SerializeToString() for _, a in attrs)


def _spec_of(handle: Node) -> tf.TensorSpec:
    return tf.TensorSpec(tf.TensorShape(handle.attr["shape"].shape), handle.attr["dtype"].type)


class _LoopState:
    """Carries values around a loop: a variable travels as the tensor that it holds."""

    def __init__(self, values: Sequence[Value], shapes: sequences.Shapes):
        self._values = values
        self.shapes = [
            value.spec.shape if isinstance(value, Cell) else shapes[index]
            for index, value in enumerate(values)
        ]

    def leave(self, values: Sequence[Value]) -> Tensors:
        return [value.read() if isinstance(value, Cell) else as_tensor(value) for value in values]

    def enter(self, tensors: Tensors) -> list[Value]:
        entered = []
        for value, tensor in zip(self._values, tensors, strict=True):
            if isinstance(value, Cell):
                value.write(tensor)
            entered.append(value if isinstance(value, Cell) else tensor)
        return entered
