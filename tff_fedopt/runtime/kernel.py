"""Steps fused into one graph, which any number of threads can run at once."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt import private
from tff_fedopt.data.batches import Batches
from tff_fedopt.graphs.randomness import Randomness
from tff_fedopt.graphs.scope import Scope, Value
from tff_fedopt.runtime import feeding, sessions, values
from tff_fedopt.runtime.steps import Slot

Body = Callable[[Scope, list[Value]], Sequence[Value]]


class Kernel:
    """A function of a random key and `inputs`; the key is (call, client's position, entropy)."""

    def __init__(self, inputs: Sequence[Slot], outputs: Sequence[Slot], body: Body):
        self._inputs, self._outputs, self._body = inputs, outputs, body
        self._sequences = [index for index, slot in enumerate(inputs) if slot.is_sequence]
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._tracing = threading.Lock()

    def __call__(self, key: np.ndarray, arguments: list[Any]) -> list[Any]:
        batched = tuple(i for i in self._sequences if isinstance(arguments[i], Batches))
        if batched not in self._graphs:
            with self._tracing:
                if batched not in self._graphs:
                    self._graphs[batched] = _Graph(self._inputs, batched, self._outputs, self._body)
        return self._graphs[batched].run(key, arguments)


class _Graph:
    def __init__(
        self, inputs: Sequence[Slot], batched: tuple[int, ...], outputs: Sequence[Slot], body: Body
    ):
        self._made_sequences = {i: slot for i, slot in enumerate(outputs) if slot.is_sequence}
        self._idle: list[Callable[..., list[Any]]] = []
        with tf.Graph().as_default() as self._graph:
            key = feeding.placeholder(tf.TensorSpec([3], tf.int64))
            call, position, entropy = tf.unstack(key)
            randomness = Randomness(tf.stack([call, call]), entropy, position)
            scope = Scope(randomness.in_iteration(position))
            self._fed_sequences = {
                index: (feeding.FedBatches if index in batched else feeding.FedDataset)(slot.type)
                for index, slot in enumerate(inputs)
                if slot.is_sequence
            }
            arguments = [
                self._fed_sequences.get(index) or feeding.placeholder(values.tensor_spec(slot.type))
                for index, slot in enumerate(inputs)
            ]
            self._feeds = self._flat(key, arguments, lambda sequence, _: sequence.placeholders)
            self._fetches = [
                feeding.to_bytes(tensor) if slot.is_sequence else tf.identity(tensor)
                for slot, tensor in zip(outputs, scope.sealed(body(scope, arguments)), strict=True)
            ]
        self._config = sessions.config_for(self._graph)

    def _flat(self, key: Any, arguments: list[Any], expand: Callable[..., list[Any]]) -> list[Any]:
        flat = [key, *arguments]
        for index, sequence in reversed(self._fed_sequences.items()):
            flat[index + 1 : index + 2] = expand(sequence, arguments[index])
        return flat

    def run(self, key: np.ndarray, arguments: list[Any]) -> list[Any]:
        # A session each: oneDNN's kernels keep scratch memory and cannot be shared by threads.
        try:
            session = self._idle.pop()
        except IndexError:
            fresh = tf.compat.v1.Session(graph=self._graph, config=self._config)
            session = private.session_callable(fresh, self._feeds, self._fetches)
        results = session(*self._flat(key, arguments, lambda sequence, value: sequence.feed(value)))
        self._idle.append(session)
        for index, slot in self._made_sequences.items():
            results[index] = feeding.from_bytes(results[index], slot.type.element)
        return results
