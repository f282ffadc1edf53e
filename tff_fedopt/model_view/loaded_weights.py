"""Weights that a `model_fn` loads, kept in files so that no computation carries them."""

import functools
import hashlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.support import files

_FEWEST_BYTES = 1 << 20  # smaller ones stay constants, so a small model's computations stand alone


def assignments_of(graph: tf.Graph) -> list[tf.Operation]:
    """Those that need no input: Keras 2 calls a model on placeholders while it builds it."""
    fed: set[tf.Operation] = set()
    for op in graph.get_operations():
        if op.type == "Placeholder" or any(tensor.op in fed for tensor in op.inputs):
            fed.add(op)
    return [op for op in graph.get_operations() if op.type == "AssignVariableOp" and op not in fed]


class LoadedWeights:
    """Keeps the large arrays that a `model_fn` assigns in files, and out of its graph."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, Path, tf.TensorSpec]] = {}

    def stand_in(self, variable: tf.Variable, value: Any) -> Any:
        """What to assign in place of `value`, so that the graph never holds it."""
        spec = tf.TensorSpec(variable.shape, variable.dtype)
        is_large = not tf.is_tensor(value) and getattr(value, "nbytes", 0) >= _FEWEST_BYTES
        if tf.executing_eagerly() or not is_large or spec.shape != value.shape:
            return value
        zeros = tf.zeros(spec.shape, spec.dtype)
        self._keep(zeros, variable.handle, np.ascontiguousarray(value, spec.dtype.as_numpy_dtype))
        return zeros

    def take_constants(
        self, assignments: list[tf.Operation], graph_def: tf.compat.v1.GraphDef
    ) -> None:
        """Those that only `assignments` read."""
        nodes = {node.name: node for node in graph_def.node}
        for handle, value in (op.inputs for op in assignments):
            if value.op.type != "Const" or len(value.consumers()) > 1:
                continue
            stored = nodes[value.op.name].attr["value"].tensor
            if len(content := stored.tensor_content) >= _FEWEST_BYTES:
                self._keep(value, handle, content)
                stored.ClearField("tensor_content")

    def _keep(self, value: tf.Tensor, handle: tf.Tensor, content: Any) -> None:
        content = np.frombuffer(content, np.uint8).data
        path = Path(_folder().name, hashlib.sha256(content).hexdigest())
        if not path.exists():  # a study builds the same model many times
            with files.replacing(path) as draft:
                draft.write_bytes(content)
        self._files[value.name] = handle.name, path, tf.TensorSpec.from_tensor(value)

    def feeds(self, handles: list[str]) -> dict[str, tf.Tensor]:
        """By the name of each constant for these variables, a tensor that reads its value."""
        return {
            name: tf.reshape(tf.io.decode_raw(tf.io.read_file(str(path)), spec.dtype), spec.shape)
            for name, (handle, path, spec) in self._files.items()
            if handle in handles
        }


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """It lasts until exit, since a computation can outlive the process object that made it."""
    return tempfile.TemporaryDirectory(prefix="tff-fedopt-weights-")
