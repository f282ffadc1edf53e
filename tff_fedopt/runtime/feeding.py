"""Feeds a graph the sequences that Python holds, many elements at a time."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.data.batches import Batches
from tff_fedopt.graphs import sequences
from tff_fedopt.graphs.sequences import Element, Shapes, Step, Tensors

HostSequence = tf.data.Dataset | Batches
_CHUNK_BYTES = 16 << 20
Chunk = list[Any]
"""Whether more follow, the number of elements, then (values, starts, shapes) for each tensor."""


def as_dataset(sequence: HostSequence) -> tf.data.Dataset:
    if isinstance(sequence, tf.data.Dataset):
        return sequence
    arrays = tf.nest.map_structure(tf.constant, sequence.arrays)
    rows = tf.RaggedTensor.from_row_splits(sequence.rows, sequence.bounds)
    return tf.data.Dataset.from_tensor_slices(rows).map(
        lambda batch: tf.nest.map_structure(lambda array: tf.gather(array, batch), arrays)
    )


@dataclasses.dataclass
class _Reading:
    sequence: HostSequence
    chunks: dict[int, Iterator[Chunk]] = dataclasses.field(default_factory=dict)
    error: Exception | None = None


_readings: dict[int, _Reading] = {}
_tokens = itertools.count()


@contextlib.contextmanager
def tokens_for(fed: Sequence[HostSequence]) -> Iterator[list[np.int64]]:
    """What to feed in place of the sequences during one run of a graph."""
    readings = {next(_tokens): _Reading(sequence) for sequence in fed}
    _readings.update(readings)
    try:
        yield [np.int64(token) for token in readings]
    except tf.errors.OpError:
        for reading in readings.values():
            if reading.error:  # TensorFlow would bury it in a page of graph details
                raise reading.error from None
        raise
    finally:
        for token in readings:
            del _readings[token]


@dataclasses.dataclass(frozen=True)
class FedSequence(sequences.GraphSequence):
    token: tf.Tensor

    def variant(self) -> tf.Tensor:
        def serialise(token: np.ndarray) -> bytes:
            dataset = as_dataset(_readings[int(token)].sequence)
            return to_bytes(tf.data.experimental.to_variant(dataset)).numpy()

        serialised = tf.numpy_function(serialise, [self.token], tf.string)
        return tf.raw_ops.DatasetFromGraph(graph_def=serialised)

    def fold(self, element: Element, initial: Tensors, shapes: Shapes, step: Step) -> Tensors:
        if any(spec.dtype == tf.variant or spec.shape.rank is None for spec in element.specs):
            return super().fold(element, initial, shapes, step)
        reader = next(_tokens)

        def pull(token: np.ndarray, done: np.ndarray) -> Chunk:
            reading = _readings[int(token)]
            try:
                if not done:
                    reading.chunks[reader] = _chunks(reading.sequence, element)
                return next(reading.chunks[reader])
            except Exception as error:
                reading.error = error
                raise

        def consume_chunk(_: tf.Tensor, done: tf.Tensor, state: Tensors) -> list[Any]:
            types = [t for spec in element.specs for t in (spec.dtype, tf.int64, tf.int64)]
            more, count, *columns = tf.numpy_function(
                pull, [self.token, done], [tf.bool, tf.int32, *types]
            )
            more.set_shape([])
            count.set_shape([])

            def consume(index: tf.Tensor, state: Tensors) -> list[Any]:
                item = [
                    _cut(spec, index, *columns[3 * position : 3 * position + 3])
                    for position, spec in enumerate(element.specs)
                ]
                return [index + 1, step(done + index, state, item)]

            first = [tf.constant(0)]
            _, state = sequences.loop(lambda i, _: i < count, consume, first, state, shapes)
            return [more, done + count, state]

        start = [tf.constant(True), tf.constant(0)]
        return sequences.loop(lambda more, *_: more, consume_chunk, start, initial, shapes)[1]


def to_bytes(variant: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.DatasetToGraphV2(input_dataset=variant)


def _cut(
    spec: tf.TensorSpec, index: tf.Tensor, values: tf.Tensor, starts: tf.Tensor, shapes: tf.Tensor
) -> tf.Tensor:
    start, size = tf.unstack(tf.gather(starts, index), 2)
    tensor = tf.reshape(tf.slice(values, start, size), tf.gather(shapes, index))
    tensor.set_shape(spec.shape)
    return tensor


def _chunks(sequence: HostSequence, element: Element) -> Iterator[Chunk]:
    if isinstance(sequence, Batches):
        return _array_chunks(sequence, element)
    return _dataset_chunks(sequence, element)


def _column(values: np.ndarray, shapes: np.ndarray) -> Chunk:
    spans = np.empty((len(shapes), 2, 1), np.int64)
    spans[:, 1, 0] = sizes = shapes.prod(axis=1)
    spans[:, 0, 0] = sizes.cumsum() - sizes
    return [values.reshape(-1), spans, shapes]


def _array_chunks(batches: Batches, element: Element) -> Iterator[Chunk]:
    arrays = element.split(batches.arrays)
    size = len(batches.rows) * sum(array[:1].nbytes for array in arrays)
    per_chunk = max(1, len(batches) * _CHUNK_BYTES // max(size, 1))
    for first in range(0, max(len(batches), 1), per_chunk):
        bounds = batches.bounds[first : first + per_chunk + 1]
        rows = batches.rows[bounds[0] : bounds[-1]]
        chunk: Chunk = [first + per_chunk < len(batches), np.int32(len(bounds) - 1)]
        for array in arrays:
            shapes = np.empty((len(bounds) - 1, array.ndim), np.int64)
            shapes[:, 0], shapes[:, 1:] = bounds[1:] - bounds[:-1], array.shape[1:]
            chunk += _column(array.take(rows, axis=0), shapes)
        yield chunk


def _dataset_chunks(dataset: tf.data.Dataset, element: Element) -> Iterator[Chunk]:
    def chunk(items: list[list[np.ndarray]], *, more: bool) -> Chunk:
        columns: Chunk = [more, np.int32(len(items))]
        for position, spec in enumerate(element.specs):
            arrays = [item[position] for item in items]
            shapes = np.array([a.shape for a in arrays], np.int64)
            nothing = np.empty(0, spec.dtype.as_numpy_dtype)
            values = np.concatenate([nothing, *(array.reshape(-1) for array in arrays)])
            columns += _column(values, shapes.reshape(len(items), spec.shape.rank))
        return columns

    items, size = [], 0
    for item in dataset:
        items.append([np.asarray(t, t.dtype.as_numpy_dtype) for t in element.split(item)])
        size += sum(array.nbytes for array in items[-1])
        if size >= _CHUNK_BYTES:
            yield chunk(items, more=True)
            items, size = [], 0
    yield chunk(items, more=False)
