"""Steps fused into one graph, which any number of threads can run at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt import private
from tff_fedopt.graphs.randomness import Randomness
from tff_fedopt.graphs.replay import Scope, Value
from tff_fedopt.runtime import feeding, values
from tff_fedopt.runtime.steps import Slot


def _session_config() -> tf.compat.v1.ConfigProto:
    # Parallelism comes from clients, so that no sum depends on the number of threads.
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1, device_count={"GPU": 0}
    )
    config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    return config


class Kernel:
    """A function of a random key and `inputs`; the key is (call, client's position, entropy)."""

    def __init__(
        self,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
        body: Callable[[Scope, list[Value]], Sequence[Value]],
    ):
        self._fed_sequences = [index for index, slot in enumerate(inputs) if slot.is_sequence]
        self._made_sequences = {i: slot for i, slot in enumerate(outputs) if slot.is_sequence}
        self._idle: list[Callable[..., list[Any]]] = []
        with tf.Graph().as_default() as self._graph:
            key = tf.compat.v1.placeholder(tf.int64, [3])
            call, position, entropy = tf.unstack(key)
            scope = Scope(Randomness(tf.stack([call, call]), entropy, position))
            scope.randomness = scope.randomness.in_iteration(position)
            self._feeds = [key, *map(_placeholder, inputs)]
            arguments = [
                feeding.FedSequence(tensor) if slot.is_sequence else tensor
                for slot, tensor in zip(inputs, self._feeds[1:], strict=True)
            ]
            self._fetches = [
                feeding.to_bytes(tensor) if slot.is_sequence else tf.identity(tensor)
                for slot, tensor in zip(outputs, scope.sealed(body(scope, arguments)), strict=True)
            ]

    def __call__(self, key: np.ndarray, arguments: list[Any]) -> list[Any]:
        if not self._fed_sequences:
            return self._run(key, arguments)
        with feeding.tokens_for([arguments[index] for index in self._fed_sequences]) as tokens:
            for index, token in zip(self._fed_sequences, tokens, strict=True):
                arguments[index] = token
            return self._run(key, arguments)

    def _run(self, key: np.ndarray, arguments: list[Any]) -> list[Any]:
        # A session each: oneDNN's kernels keep scratch memory and cannot be shared by threads.
        try:
            session = self._idle.pop()
        except IndexError:
            fresh = tf.compat.v1.Session(graph=self._graph, config=_session_config())
            session = private.session_callable(fresh, self._feeds, self._fetches)
        results = session(key, *arguments)
        self._idle.append(session)
        for index, slot in self._made_sequences.items():
            results[index] = _dataset(results[index], slot.type.element)
        return results


def _placeholder(slot: Slot) -> tf.Tensor:
    spec = tf.TensorSpec([], tf.int64) if slot.is_sequence else values.tensor_spec(slot.type)
    return tf.compat.v1.placeholder(spec.dtype, spec.shape)


def _dataset(serialised: bytes, element_type: tff.Type) -> tf.data.Dataset:
    specs = iter(values.element_of(element_type).specs)
    variant = tf.raw_ops.DatasetFromGraph(graph_def=serialised)
    return tf.data.experimental.from_variant(variant, values.structure_of(element_type, specs))
