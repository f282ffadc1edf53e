"""A segment in TensorFlow sessions, which any number of threads can run at once."""

import functools
import threading
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.plan import values
from tff_fedopt.backends.plan.segments import Segment
from tff_fedopt.backends.plan.steps import Slot
from tff_fedopt.backends.threads import feeding, rewrites, sessions
from tff_fedopt.data.batches import Batches
from tff_fedopt.graphs import nodes, stateful
from tff_fedopt.graphs.sparse_rows import SparseRows
from tff_fedopt.support.internals import of_tensorflow


class SegmentRunner:
    """`may_be_sparse` are the outputs that can be given as `SparseRows`.

    A kernel that runs `alone` may use several cores.
    """

    def __init__(
        self, segment: Segment, may_be_sparse: Container[Slot] = (), *, alone: bool = False
    ):
        self._graph_for = functools.partial(_Graph, segment, may_be_sparse, alone)
        self._segment = segment
        self._sequences = [index for index, slot in enumerate(segment.inputs) if slot.is_sequence]
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._tracing = threading.Lock()

    def __call__(self, key: np.ndarray, arguments: list[Any]) -> list[Any]:
        if not self._segment.outputs:
            return []
        batched = tuple(i for i in self._sequences if isinstance(arguments[i], Batches))
        if batched not in self._graphs:
            with self._tracing:
                if batched not in self._graphs:
                    self._graphs[batched] = self._graph_for(batched)
        return self._graphs[batched].run(key, arguments)


class _Graph:
    """`batched` lists the inputs that are `Batches` and not datasets."""

    @of_tensorflow.fast_tracing()
    def __init__(
        self,
        segment: Segment,
        may_be_sparse: Container[Slot],
        alone: bool,
        batched: tuple[int, ...],
    ):
        def fed_sequence(index: int) -> Any:
            kind = feeding.FedBatches if index in batched else feeding.FedDataset
            return kind(segment.inputs[index].type)

        self._traced = segment.trace(fed_sequence, may_be_sparse)
        graph_def = rewrites.rewritten(self._traced.graph.as_graph_def(add_shapes=True))
        self._config = sessions.config_for(graph_def, alone)
        with tf.Graph().as_default() as self._graph:
            tf.graph_util.import_graph_def(graph_def, name="")
        self._made_sequences = {i: s for i, s in enumerate(segment.outputs) if s.is_sequence}
        self._reuses_sessions = not any(
            stateful.outlives_a_run(node.op) for node in nodes.every_node(graph_def)
        )
        self._idle: list[Callable[..., list[Any]]] = []

    def run(self, key: np.ndarray, arguments: list[Any]) -> list[Any]:
        traced, flat = self._traced, arguments.copy()
        for index, sequence in reversed(traced.sequences.items()):
            flat[index : index + 1] = sequence.feed(arguments[index])
        # A session each: oneDNN's kernels keep scratch memory and cannot be shared by threads.
        try:
            session = self._idle.pop()
        except IndexError:
            fresh = tf.compat.v1.Session(graph=self._graph, config=self._config)
            session = of_tensorflow.session_callable(fresh, traced.feeds, traced.fetches)
        results = session(key, *flat)
        if self._reuses_sessions:
            self._idle.append(session)
        for index in reversed(traced.sparse):
            results[index] = SparseRows(results.pop(), results[index])
        for index, slot in self._made_sequences.items():
            results[index] = values.from_bytes(results[index], slot.type.element)
        return results
