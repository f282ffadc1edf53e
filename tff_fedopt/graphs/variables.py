"""Variables as values: each write makes a new tensor."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes

_NUMBERS = itertools.count()


@dataclasses.dataclass(eq=False)
class Cell:
    """Stands in for a variable's handle, and holds its value at this point of the trace."""

    spec: tf.TensorSpec
    value: tf.Tensor | None = None

    def read(self) -> tf.Tensor:
        return tf.zeros(self.spec.shape, self.spec.dtype) if self.value is None else self.value

    def write(self, value: tf.Tensor) -> list[tf.Tensor]:
        value.set_shape(self.spec.shape)
        self.value = value
        return []


def _gather(node: nodes.Node, cell: Cell, indices: tf.Tensor) -> list[tf.Tensor]:
    batch_dims = node.attr["batch_dims"].i
    return [tf.gather(cell.read(), indices, axis=batch_dims, batch_dims=batch_dims)]


def _read_and_skip(_: nodes.Node, cell: Cell, __: tf.Tensor, count: tf.Tensor) -> list[tf.Tensor]:
    """A Philox generator's state: a counter of two words, which moves 256 a value, and a key."""
    state = cell.read()
    low, high, key = tf.unstack(state)
    moved = low + tf.cast(count, tf.int64) * 256
    carry = tf.cast((low < 0) & (moved >= 0), tf.int64)  # the words are really unsigned
    cell.write(tf.stack([moved, high + carry, key]))
    return [state]


VARIABLE_OPS: dict[str, Callable[..., list[tf.Tensor]]] = {
    "ReadVariableOp": lambda _, cell: [cell.read()],
    "AssignVariableOp": lambda _, cell, value: cell.write(value),
    "AssignAddVariableOp": lambda _, cell, value: cell.write(cell.read() + value),
    "AssignSubVariableOp": lambda _, cell, value: cell.write(cell.read() - value),
    "ResourceGather": _gather,
    "RngReadAndSkip": _read_and_skip,
    "VariableShape": lambda node, cell: [tf.shape(cell.read(), node.attr["out_type"].type)],
    "VarIsInitializedOp": lambda _, cell: [tf.constant(cell.value is not None)],
}


def real_variable(spec: tf.TensorSpec) -> tf.Tensor:
    name = f"replayed_{next(_NUMBERS)}"
    return tf.raw_ops.VarHandleOp(dtype=spec.dtype, shape=spec.shape, shared_name=name)


def on_real_variables(inputs: Sequence[Any], build: Callable[[list[Any]], tf.Operation]) -> Any:
    """Builds an op that has no pure form, lending it a real variable for each cell."""
    handles = {cell: real_variable(cell.spec) for cell in inputs if isinstance(cell, Cell)}
    filled = [
        tf.raw_ops.AssignVariableOp(resource=handle, value=cell.read())
        for cell, handle in handles.items()
    ]
    with tf.control_dependencies(filled):
        op = build([handles[value] if isinstance(value, Cell) else value for value in inputs])
    with tf.control_dependencies([op]):
        for cell, handle in handles.items():
            cell.write(tf.raw_ops.ReadVariableOp(resource=handle, dtype=cell.spec.dtype))
    return op
