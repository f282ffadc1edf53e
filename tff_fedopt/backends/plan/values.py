"""Conversion between Python values and the flat leaves of a TFF type."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.backends.plan.structure import Leaf, PerClient, Struct, Structure, outline
from tff_fedopt.data.batches import Batches
from tff_fedopt.graphs.sequences import Element


def fields(struct_type: tff.StructType) -> list[tuple[Any, tff.Type]]:
    return tff.structure.to_elements(struct_type)


def leaf_types(value_type: tff.Type) -> list[tff.Type]:
    """The tensor and sequence types in `value_type`, whatever their placement."""
    if isinstance(value_type, tff.FederatedType):
        return leaf_types(value_type.member)
    if isinstance(value_type, tff.StructType):
        return [leaf for _, field in fields(value_type) for leaf in leaf_types(field)]
    return [value_type]


def tensor_spec(tensor_type: tff.TensorType) -> tf.TensorSpec:
    is_text = np.issubdtype(tensor_type.dtype, np.character)
    return tf.TensorSpec(tensor_type.shape, tf.string if is_text else tensor_type.dtype)


def per_client(value_type: tff.Type) -> bool:
    return isinstance(value_type, tff.FederatedType) and not value_type.all_equal


def signature_of(
    computation: tff.Computation, reader: Callable[[tff.Type], Any] | None = None
) -> tuple[Structure, Structure]:
    """The structures of the parameter, whose leaves are checked by `reader`, and the result."""
    parameter, result = computation.type_signature.parameter, computation.type_signature.result
    if parameter is None:
        return Struct([], [], tuple, lambda _: ()), structure_for(result)
    return structure_for(parameter, reader or leaf_reader), structure_for(result)


def structure_for(
    value_type: tff.Type, reader: Callable[[tff.Type], Any] | None = None
) -> Structure:
    if isinstance(value_type, tff.FederatedType):
        member = structure_for(value_type.member, reader)
        return member if value_type.all_equal else PerClient(member)
    if not isinstance(value_type, tff.StructType):
        return Leaf(reader(value_type)) if reader else Leaf()
    names = [name for name, _ in fields(value_type)]
    members = [structure_for(field, reader) for _, field in fields(value_type)]
    return Struct(
        names,
        members,
        _container(value_type.python_container, names),
        functools.partial(_plain, names),
    )


def _plain(names: list[Any], value: Any) -> Any:
    if isinstance(value, tff.structure.Struct):
        pairs = tff.structure.to_elements(value)
        return list(value) if any(name is None for name, _ in pairs) else dict(pairs)
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        return [getattr(value, name) for name in names]
    return value


def _container(kind: Any, names: list[Any]) -> Any:
    if kind is None:
        return lambda *parts: tff.structure.Struct(zip(names, parts, strict=True))
    if kind is tf.RaggedTensor:
        return tf.RaggedTensor.from_nested_row_splits
    if attrs.has(kind):
        return lambda *parts: kind(**dict(zip(names, parts, strict=True)))
    return kind


def leaf_reader(leaf_type: tff.Type) -> Callable[[Any], Any]:
    """A function that takes a value as a `leaf_type`, or says why it cannot."""
    is_sequence = isinstance(leaf_type, tff.SequenceType)
    return _sequence_reader(leaf_type.element) if is_sequence else _array_reader(leaf_type)


def _sequence_reader(element_type: tff.Type) -> Callable[[Any], Any]:
    element = element_of(element_type)
    expected = [
        (s.dtype.as_numpy_dtype, tuple(s.shape[1:]) if s.shape else None) for s in element.specs
    ]
    accepted: list[Any] = [None]

    def check(spec: Any) -> None:
        if spec != accepted[0]:
            actual = tff.types.tensorflow_to_type(spec)
            specs = element.split(as_element(actual, map(tensor_spec, leaf_types(actual))))
            if not all(a.is_subtype_of(b) for a, b in zip(specs, element.specs, strict=True)):
                raise TypeError(f"Expected batches of {element_type}, but the data has {actual}.")
            accepted[0] = spec

    def read(value: Any) -> Any:
        if isinstance(value, Batches):
            if [(a.dtype, a.shape[1:]) for a in element.split(value.arrays)] != expected:
                check(value.element_spec)
        elif isinstance(value, tf.data.Dataset):
            check(value.element_spec)
        elif isinstance(value, list | tuple):
            return _listed(element_type, value)
        else:
            raise TypeError(f"Expected a tf.data.Dataset, but got {outline(value)}.")
        return value

    return read


def _listed(element_type: tff.Type, items: Sequence[Any]) -> tf.data.Dataset:
    split, specs = structure_for(element_type, leaf_reader).split, element_of(element_type).specs
    rows = [split(item) for item in items]
    columns = tuple(
        tf.constant(
            [tf.io.serialize_tensor(tf.constant(row[i], spec.dtype)).numpy() for row in rows],
            tf.string,
        )
        for i, spec in enumerate(specs)
    )

    def parse(*row: tf.Tensor) -> Any:
        tensors = map(tf.io.parse_tensor, row, [spec.dtype for spec in specs], strict=True)
        shaped = map(tf.ensure_shape, tensors, [spec.shape for spec in specs], strict=True)
        return as_element(element_type, shaped)

    return tf.data.Dataset.from_tensor_slices(columns).map(
        tf.autograph.experimental.do_not_convert(parse)
    )


def _array_reader(tensor_type: tff.TensorType) -> Callable[[Any], np.ndarray]:
    spec, shape = tensor_spec(tensor_type), tensor_type.shape
    dtype = np.dtype(spec.dtype.as_numpy_dtype)

    def read(value: Any) -> np.ndarray:
        array = np.asarray(value, dtype if spec.dtype == tf.string else None)
        if array.dtype != dtype:
            converted = array.astype(dtype) if array.dtype.kind in "biufc" else None
            rounds = dtype.kind in "fc" and np.can_cast(array.dtype, dtype, "same_kind")
            if converted is None or not (rounds or np.array_equal(converted, array)):
                raise TypeError(f"Expected {tensor_type}, but got values of type {array.dtype}.")
            array = converted
        if array.shape != shape and not spec.shape.is_compatible_with(array.shape):
            raise TypeError(f"Expected {tensor_type}, but got shape {list(array.shape)}.")
        return array

    return read


def as_element(element_type: tff.Type, leaves: Iterator[Any]) -> Any:
    """`leaves` nested as tf.data nests an element of `element_type`."""
    if not isinstance(element_type, tff.StructType):
        return next(leaves)
    members = [(name, as_element(field, leaves)) for name, field in fields(element_type)]
    if members and all(name for name, _ in members):
        return collections.OrderedDict(members)
    return tuple(member for _, member in members)


def element_of(element_type: tff.Type) -> Element:
    specs = [tensor_spec(leaf) for leaf in leaf_types(element_type)]
    order = tf.nest.flatten(as_element(element_type, iter(range(len(specs)))))
    return Element(specs, order, structure_for(element_type).split)


def placeholder(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.compat.v1.placeholder(spec.dtype, spec.shape)


def to_bytes(variant: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.DatasetToGraphV2(input_dataset=variant)


def from_bytes(serialised: bytes, element_type: tff.Type) -> tf.data.Dataset:
    specs = iter(element_of(element_type).specs)
    variant = tf.raw_ops.DatasetFromGraph(graph_def=serialised)
    return tf.data.experimental.from_variant(variant, as_element(element_type, specs))
