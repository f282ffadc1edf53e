"""Conversion between Python values and the flat leaves of a TFF type."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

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


def splitter(value_type: tff.Type, leaf: Callable[[tff.Type], Any]) -> Callable[[Any], list[Any]]:
    """A function from a Python value to its leaves, each passed through `leaf(its type)`.

    A leaf placed at clients becomes a list with an entry for each client.
    """
    if isinstance(value_type, tff.FederatedType):
        member = splitter(value_type.member, leaf)
        if value_type.all_equal:
            return member
        width = len(leaf_types(value_type))

        def split_clients(value: Any) -> list[Any]:
            if not isinstance(value, list | tuple):
                raise TypeError(
                    f"Expected a list with one {value_type.member} for each client, but got "
                    f"{type(value).__name__}."
                )
            rows = [member(client) for client in value]
            return [[row[index] for row in rows] for index in range(width)]

        return split_clients
    if not isinstance(value_type, tff.StructType):
        convert = leaf(value_type)
        return lambda value: [convert(value)]
    names = [name for name, _ in fields(value_type)]
    parts = [splitter(field, leaf) for _, field in fields(value_type)]

    def split_struct(value: Any) -> list[Any]:
        members = _members(value, names)
        if members is None or len(members) != len(parts):
            raise TypeError(f"Expected a value of type {value_type}, but got {_outline(value)}.")
        return [item for part, member in zip(parts, members, strict=True) for item in part(member)]

    return split_struct


def _members(value: Any, names: list[Any]) -> Any:
    if type(value) in (tuple, list):
        return value
    if isinstance(value, tff.structure.Struct):
        pairs = tff.structure.to_elements(value)
        if any(name is None for name, _ in pairs):
            return list(value)
        value = dict(pairs)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    elif isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        return [getattr(value, name) for name in names]
    if not isinstance(value, Mapping):
        return value if isinstance(value, list | tuple) else None
    if None in names:
        return list(value.values())
    return [value[name] for name in names] if value.keys() == set(names) else None


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping with keys {list(value)}"
    size = f" of length {len(value)}" if isinstance(value, list | tuple) else ""
    return f"a {type(value).__name__}{size}"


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
            specs = element.split(structure_of(actual, map(tensor_spec, leaf_types(actual))))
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
            raise TypeError(f"Expected a tf.data.Dataset, but got {_outline(value)}.")
        return value

    return read


def _listed(element_type: tff.Type, items: Sequence[Any]) -> tf.data.Dataset:
    split, specs = splitter(element_type, leaf_reader), element_of(element_type).specs
    rows = [split(item) for item in items]
    columns = tuple(
        tf.constant(
            [tf.io.serialize_tensor(tf.constant(row[i], spec.dtype)).numpy() for row in rows],
            tf.string,
        )
        for i, spec in enumerate(specs)
    )

    def parse(*row: tf.Tensor) -> Any:
        tensors = map(tf.io.parse_tensor, row, [spec.dtype for spec in specs])
        shaped = map(tf.ensure_shape, tensors, [spec.shape for spec in specs])
        return structure_of(element_type, shaped)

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


def joiner(value_type: tff.Type) -> Callable[[Iterator[Any], int], Any]:
    """The inverse of `splitter`: a function from leaves and the cohort's size to a value."""
    if isinstance(value_type, tff.FederatedType):
        member = joiner(value_type.member)
        if value_type.all_equal:
            return member
        width = len(leaf_types(value_type))

        def join_clients(leaves: Iterator[Any], size: int) -> list[Any]:
            columns = [next(leaves) for _ in range(width)]
            columns = [c if isinstance(c, list) else [c] * size for c in columns]
            return [member((c[client] for c in columns), size) for client in range(size)]

        return join_clients
    if not isinstance(value_type, tff.StructType):
        return lambda leaves, _: next(leaves)
    parts = [joiner(field) for _, field in fields(value_type)]
    container = _container(value_type)
    return lambda leaves, size: container([part(leaves, size) for part in parts])


def _container(struct_type: tff.StructType) -> Callable[[list[Any]], Any]:
    names = [name for name, _ in fields(struct_type)]
    kind = struct_type.python_container
    if kind is None:
        return lambda members: tff.structure.Struct(zip(names, members, strict=True))
    if kind is tf.RaggedTensor:
        return lambda members: tf.RaggedTensor.from_nested_row_splits(*members)
    if kind is tf.SparseTensor or hasattr(kind, "_fields") or attrs.has(kind):
        return lambda members: kind(**dict(zip(names, members, strict=True)))
    if issubclass(kind, Mapping):
        return lambda members: kind(zip(names, members, strict=True))
    return kind


def structure_of(element_type: tff.Type, leaves: Iterator[Any]) -> Any:
    """`leaves` nested as tf.data nests an element of `element_type`."""
    if not isinstance(element_type, tff.StructType):
        return next(leaves)
    members = [(name, structure_of(field, leaves)) for name, field in fields(element_type)]
    if members and all(name for name, _ in members):
        return collections.OrderedDict(members)
    return tuple(member for _, member in members)


def element_of(element_type: tff.Type) -> Element:
    specs = [tensor_spec(leaf) for leaf in leaf_types(element_type)]
    order = tf.nest.flatten(structure_of(element_type, iter(range(len(specs)))))
    return Element(specs, order, splitter(element_type, lambda _: lambda value: value))
