"""Weights that a `model_fn` loads, kept in files so that no computation carries them."""

import functools
import hashlib
import tempfile
from pathlib import Path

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
    """Takes the large constants that only `assignments` read out of `graph_def`."""

    def __init__(self, assignments: list[tf.Operation], graph_def: tf.compat.v1.GraphDef):
        nodes = {node.name: node for node in graph_def.node}
        self._files: dict[str, tuple[str, Path, tf.TensorSpec]] = {}
        for handle, value in (op.inputs for op in assignments):
            if value.op.type != "Const" or len(value.consumers()) > 1:
                continue
            stored = nodes[value.op.name].attr["value"].tensor
            if len(content := stored.tensor_content) >= _FEWEST_BYTES:
                path = Path(_folder().name, hashlib.sha256(content).hexdigest())
                if not path.exists():  # a study builds the same model many times
                    with files.replacing(path) as draft:
                        draft.write_bytes(content)
                self._files[value.name] = handle.name, path, tf.TensorSpec.from_tensor(value)
                stored.ClearField("tensor_content")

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
