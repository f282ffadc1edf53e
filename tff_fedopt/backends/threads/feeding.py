"""Feeds a graph the sequences that Python holds."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.backends.plan import values
from tff_fedopt.backends.plan.values import placeholder, to_bytes
from tff_fedopt.data.batches import Batches
from tff_fedopt.graphs import sequences
from tff_fedopt.graphs.sequences import Element
from tff_fedopt.support.internals import of_tensorflow

_fed_datasets: weakref.WeakValueDictionary[int, tf.data.Dataset] = weakref.WeakValueDictionary()

# Rewriting a pipeline, and starting threads to tune it, takes longer than most clients train.
_UNTUNED = tf.data.Options()
_UNTUNED.autotune.enabled = False
_UNTUNED.experimental_optimization.apply_default_optimizations = False
_UNTUNED.experimental_optimization.inject_prefetch = False


class FedDataset(sequences.GraphSequence):
    """A `tf.data.Dataset`, which stays in the caller's runtime with any tables that it uses."""

    def __init__(self, _: tff.SequenceType):
        self._token = placeholder(tf.TensorSpec([], tf.int64))
        self.placeholders = [self._token]

    def feed(self, dataset: tf.data.Dataset) -> list[Any]:
        _fed_datasets[id(dataset)] = dataset
        return [np.int64(id(dataset))]

    def _from_python(self, make: Callable[[tf.data.Dataset], tf.Tensor], dtype: tf.DType) -> Any:
        tensor = tf.py_function(lambda token: make(_fed_datasets[int(token)]), [self._token], dtype)
        tensor.set_shape([])
        return tensor

    def variant(self) -> tf.Tensor:
        graph_def = self._from_python(
            lambda d: to_bytes(tf.data.experimental.to_variant(d)), tf.string
        )
        return tf.raw_ops.DatasetFromGraph(graph_def=graph_def)

    def iterator(self, element: Element) -> tf.Tensor:
        options = of_tensorflow.serialised_options(_UNTUNED)

        def start(dataset: tf.data.Dataset) -> tf.Tensor:
            variant = tf.data.experimental.to_variant(_in_order(dataset, element))
            untuned = tf.raw_ops.OptionsDataset(
                input_dataset=variant, serialized_options=options, **element.layout
            )
            return sequences.DatasetSequence(untuned).iterator(element)

        return self._from_python(start, tf.resource)


def _in_order(dataset: tf.data.Dataset, element: Element) -> tf.data.Dataset:
    """`dataset` with the components that `element` expects, in that order."""
    specs = tf.nest.flatten(dataset.element_spec)
    if len(specs) == len(element.specs):
        numbered = tf.nest.pack_sequence_as(dataset.element_spec, range(len(specs)))
        if element.components(element.split(numbered)) == tuple(range(len(specs))):
            return dataset

    def reorder(_: tf.Tensor, item: Any) -> tuple[tf.Tensor, ...]:
        return element.components(element.split(item))

    return dataset.enumerate().map(tf.autograph.experimental.do_not_convert(reorder))


class FedBatches(sequences.RowSequence):
    """`Batches`, fed whole; the graph gathers each batch's rows."""

    def __init__(self, sequence_type: tff.SequenceType):
        self.element = values.element_of(sequence_type.element)
        shapes = [tf.TensorSpec([None, *s.shape[1:]], s.dtype) for s in self.element.specs]
        self.placeholders = list(
            map(placeholder, [*[tf.TensorSpec([None], tf.int64)] * 2, *shapes])
        )
        self._rows, self._bounds, *self.arrays = self.placeholders

    def feed(self, batches: Batches) -> list[Any]:
        return [batches.rows, batches.bounds, *self.element.split(batches.arrays)]

    def variant(self) -> tf.Tensor:
        arrays = self.element.components(self.arrays)
        return tf.data.experimental.to_variant(_gathered(arrays, self._rows, self._bounds))

    def spans(self) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        starts = self._bounds[:-1, None]
        sizes = self._bounds[1:, None] - starts
        return tf.size(starts), lambda index: tf.slice(
            self._rows, tf.gather(starts, index), tf.gather(sizes, index)
        )


def _gathered(arrays: Any, rows: Any, bounds: Any) -> tf.data.Dataset:
    def gather(start: tf.Tensor, stop: tf.Tensor) -> Any:
        batch = tf.convert_to_tensor(rows)[start:stop]
        return tf.nest.map_structure(lambda array: tf.gather(array, batch), arrays)

    spans = tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:]))
    return spans.map(tf.autograph.experimental.do_not_convert(gather))


def as_dataset(batches: Batches) -> tf.data.Dataset:
    return _gathered(
        tf.nest.map_structure(tf.constant, batches.arrays), batches.rows, batches.bounds
    )
