"""A pure TensorFlow graph, evaluated in JAX."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax

from tff_fedopt.backends.xla.lowering import (
    array_ops,
    image_ops,
    list_ops,
    math_ops,
    padding,
    static,
    window_ops,
)
from tff_fedopt.backends.xla.lowering.list_ops import ByBranch, Items
from tff_fedopt.errors import LoweringError
from tff_fedopt.graphs import nodes, sparse_rows
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.graphs.walker import Walker
from tff_fedopt.support.internals import of_jax

_OPS = array_ops.OPS | image_ops.OPS | math_ops.OPS | window_ops.OPS


class _NamedError(LoweringError):
    pass


class Interpreter(Walker):
    """Assertions have no result, so like XLA it skips them."""

    follows_control_inputs = False

    def run(self, feeds: dict[str, Any], fetches: Sequence[str]) -> list[Any]:
        self._floors: dict[int, tuple[Any, Any]] = {}
        self._shared: dict[Any, tuple[Any, Any]] = {}
        known = {nodes.producer(name): [value] for name, value in feeds.items()}
        return [
            jnp.asarray(static.traced(v)) for v in self._evaluate(None, self._nodes, known, fetches)
        ]

    def _call(self, scope: None, name: str, arguments: Sequence[Any]) -> list[Any]:
        outside, self._shared = self._shared, dict(self._shared)  # a tracer cannot leave its body
        results = super()._call(scope, name, arguments)
        self._shared = outside
        return results

    def _node(self, scope: None, node: Node, inputs: list[Any]) -> list[Any]:
        try:
            with padding.inside(nodes.described(node)):
                results = self._apply(node, inputs)
            results = results if type(results) in (list, tuple) else [results]
            return [
                value
                if isinstance(value, Items)
                else static.typed(value, np.dtype(dtype.as_numpy_dtype))
                for value, dtype in zip(results, nodes.output_dtypes(node), strict=True)
            ]
        except _NamedError:
            raise
        except (
            ValueError,
            TypeError,
            IndexError,
            KeyError,
            NotImplementedError,
            AssertionError,
        ) as error:
            cause = str(error).partition("\n")[0]
            raise _NamedError(
                f"{nodes.described(node)} cannot be lowered to XLA. {cause}"
            ) from error

    def _apply(self, node: Node, inputs: list[Any]) -> Any:
        op = node.op
        if op in list_ops.OPS and any(isinstance(value, ByBranch) for value in inputs):
            raise LoweringError("Its list of tensors comes out of a conditional.")
        if op in ("While", "StatelessWhile"):
            return self._while(node, inputs)
        if op in ("If", "StatelessIf", "Case", "StatelessCase"):
            return self._branch(node, *inputs)
        if inputs and type(inputs[0]) is Items and op in ("AddN", "ZerosLike"):
            return list_ops.add(*inputs) if op == "AddN" else Items([None] * len(inputs[0]))
        if op in list_ops.OPS:
            return list_ops.OPS[op](node.attr, *inputs)
        if {tf.string, tf.resource} & set(nodes.output_dtypes(node)):
            raise LoweringError("XLA has no strings, tables or iterators.")
        if sparse_rows.is_lower_bound(node):  # finding the rows would cost more than it saves
            return np.ones(inputs[0].shape, bool)
        if op in ("Maximum", "Minimum"):
            return self._limited(node, inputs)
        if op == "Where" or (op == "Reshape" and inputs[0].dtype == bool):
            return self._once(node, inputs)
        if op in _OPS:
            return _OPS[op](node.attr, *inputs)
        function = None if "Stateless" in op else of_jax.tf2jax_op(node)  # it would draw others
        if function is None:
            raise LoweringError("It has no XLA form here.")
        results = function(*map(static.traced, inputs))
        return list(results) if isinstance(results, tuple) else results

    def _once(self, node: Node, inputs: list[Any]) -> Any:
        """Two selections by one mask must get one symbol for their length."""
        mask, *shape = inputs
        key = node.op, id(mask), str(list(map(static.listed, shape)))
        if key not in self._shared:
            self._shared[key] = _OPS[node.op](node.attr, *inputs), mask  # its id stays in use
        return self._shared[key][0]

    def _limited(self, node: Node, inputs: list[Any]) -> Any:
        """A number held between equal limits is known, as is the size of a `bincount`."""
        limit, other = sorted(inputs, key=static.is_concrete, reverse=True)
        result = _OPS[node.op](node.attr, *inputs)
        if not static.is_concrete(limit) or limit.ndim or other.ndim or limit.dtype.kind != "i":
            return result
        if node.op == "Maximum":
            self._floors[id(result)] = limit, result  # holding the result keeps its id in use
        elif id(other) in self._floors and limit <= self._floors[id(other)][0]:
            return limit
        return result

    def _branch(self, node: Node, selector: Any, *arguments: Any) -> list[Any]:
        names = nodes.branches(node)
        if static.is_concrete(selector):
            index = int(selector)
            return self._call(None, names[index if 0 <= index < len(names) else -1], arguments)

        def run(index: int) -> list[Any]:
            own = [value[index] if isinstance(value, ByBranch) else value for value in arguments]
            return [static.traced(value) for value in self._call(None, names[index], own)]

        chosen = jnp.asarray(static.traced(selector), jnp.int32)
        chosen = jnp.where((chosen < 0) | (chosen >= len(names)), len(names) - 1, chosen)
        if tf.variant not in nodes.output_dtypes(node):
            return lax.switch(chosen, [functools.partial(run, i) for i in range(len(names))])
        # XLA's branches must give the same shapes, which these need not, so all of them run.
        return [
            ByBranch(options) if isinstance(options[0], Items) else lax.select_n(chosen, *options)
            for options in zip(*map(run, range(len(names))), strict=True)
        ]

    def _while(self, node: Node, state: list[Any]) -> list[Any]:
        condition, body = (node.attr[name].func.name for name in ("cond", "body"))
        if any(isinstance(value, Items) for value in state):
            while static.listed(self._call(None, condition, state)[0]):
                state = self._call(None, body, state)
            return state
        # What the body only passes on stays outside the loop: static, and shared among clients.
        changing = _changing_positions(self._library[body])
        dtypes = [dtype.as_numpy_dtype for dtype in nodes.output_dtypes(node)]

        def carried(values: list[Any]) -> list[Any]:
            return [jnp.asarray(static.traced(values[i]), dtypes[i]) for i in changing]

        def whole(carry: list[Any]) -> list[Any]:
            replaced = dict(zip(changing, carry, strict=True))
            return [replaced.get(index, value) for index, value in enumerate(state)]

        return whole(
            lax.while_loop(
                lambda carry: self._call(None, condition, whole(carry))[0],
                lambda carry: carried(self._call(None, body, whole(carry))),
                carried(state),
            )
        )


def _changing_positions(body: Any) -> list[int]:
    copies = {node.name: node.input[0] for node in body.node_def if node.op == "Identity"}

    def origin(reference: str) -> str:
        name = nodes.producer(reference)
        return origin(copies[name]) if name in copies else name

    pairs = enumerate(zip(body.signature.input_arg, body.signature.output_arg, strict=True))
    return [
        index for index, (given, result) in pairs if origin(body.ret[result.name]) != given.name
    ]
