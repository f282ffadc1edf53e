"""Sequences inside a graph."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.support.tensors import Tensors

type Shapes = Sequence[tf.TensorShape]
type Step = Callable[[tf.Tensor, Tensors, Tensors], Tensors]
"""(index, state, the element's tensors) -> state."""


@dataclasses.dataclass(frozen=True)
class Element:
    """How a loop wants each element of a sequence: as a list of tensors.

    Attributes:
      specs: one for each tensor.
      order: for each component of a tf.data element, which of the tensors it is.
      split: takes the tensors from an element held in Python.
    """

    specs: Sequence[tf.TensorSpec]
    order: Sequence[int]
    split: Callable[[Any], list[Any]]

    @functools.cached_property
    def layout(self) -> dict[str, Any]:
        """The attributes by which tf.data's ops know an element."""
        specs = self.components(self.specs)
        return {
            "output_types": [spec.dtype for spec in specs],
            "output_shapes": [spec.shape for spec in specs],
        }

    def components(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[index] for index in self.order)

    def tensors(self, components: Sequence[tf.Tensor]) -> Tensors:
        return [components[self.order.index(index)] for index in range(len(self.specs))]


class GraphSequence(abc.ABC):
    @abc.abstractmethod
    def variant(self) -> tf.Tensor:
        """The sequence as a tf.data dataset."""

    def dataset(self, element: Element) -> tf.data.Dataset:
        return tf.data.experimental.from_variant(self.variant(), element.components(element.specs))

    def iterator(self, element: Element) -> tf.Tensor:
        iterator = tf.raw_ops.AnonymousIteratorV3(**element.layout)
        started = tf.raw_ops.MakeIterator(dataset=self.variant(), iterator=iterator)
        if tf.executing_eagerly():
            return iterator
        with tf.control_dependencies([started]):
            return tf.identity(iterator)

    def fold(self, element: Element, initial: Tensors, shapes: Shapes, step: Step) -> Tensors:
        """Loops over the sequence, with a state of the given `shapes`."""
        # ReduceDataset would do, but it instantiates its function anew on every call.
        iterator, layout = self.iterator(element), element.layout
        first = tf.raw_ops.IteratorGetNextAsOptional(iterator=iterator, **layout)

        def body(item: tf.Tensor, index: tf.Tensor, state: Tensors) -> list[Any]:
            components = tf.raw_ops.OptionalGetValue(optional=item, **layout)
            with tf.control_dependencies(components):  # or iterations could overtake each other
                following = tf.raw_ops.IteratorGetNextAsOptional(iterator=iterator, **layout)
            return [following, index + 1, step(index, state, element.tensors(components))]

        def more(item: tf.Tensor, *_: Any) -> tf.Tensor:
            return tf.raw_ops.OptionalHasValue(optional=item)

        return loop(more, body, [first, tf.constant(0)], initial, shapes)[1]


@dataclasses.dataclass(frozen=True)
class DatasetSequence(GraphSequence):
    """A dataset made by the graph itself."""

    tensor: tf.Tensor

    def variant(self) -> tf.Tensor:
        return self.tensor


class RowSequence(GraphSequence):
    """Batches that the graph gathers from whole `arrays`, which are in the order of `element`."""

    element: Element
    arrays: Tensors

    @abc.abstractmethod
    def spans(self) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """The number of batches, and a function from a batch's index to its rows."""

    def fold(self, element: Element, initial: Tensors, shapes: Shapes, step: Step) -> Tensors:
        arrays = element.tensors(self.element.components(self.arrays))
        count, rows_of = self.spans()

        def body(index: tf.Tensor, state: Tensors) -> list[Any]:
            rows = rows_of(index)
            return [index + 1, step(index, state, [tf.gather(array, rows) for array in arrays])]

        return loop(lambda index, _: index < count, body, [tf.constant(0)], initial, shapes)[1]


def as_sequence(value: GraphSequence | tf.Tensor) -> GraphSequence:
    return value if isinstance(value, GraphSequence) else DatasetSequence(value)


def loop(
    keep_going: Callable[..., tf.Tensor],
    body: Callable[..., Sequence[Any]],
    control: Tensors,
    state: Tensors,
    shapes: Shapes,
) -> tuple[Tensors, Tensors]:
    """`tf.while_loop` over `control` tensors of fixed shape and a `state` of the given shapes.

    Both functions take `(*control, state)`, which is also what `body` returns.
    """

    def shaped(tensors: Tensors) -> Tensors:
        for tensor, shape in zip(tensors, shapes, strict=True):
            tensor.set_shape(shape)
        return list(tensors)

    def step(*tensors: tf.Tensor) -> Tensors:
        *controls, new_state = body(*tensors[:split], list(tensors[split:]))
        return controls + shaped(new_state)

    split = len(control)
    results = tf.while_loop(
        lambda *tensors: keep_going(*tensors[:split], list(tensors[split:])),
        step,
        control + shaped(state),
        shape_invariants=[tensor.shape for tensor in control] + list(shapes),
        parallel_iterations=1,
    )
    return results[:split], results[split:]
