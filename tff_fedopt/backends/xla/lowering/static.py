"""Values known while tracing.

They are NumPy arrays, so that they can serve as shapes. One that holds a symbolic length has the
dtype `object`. Everything else is a JAX tracer.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from tff_fedopt.backends.xla.lowering.padding import is_symbolic
from tff_fedopt.errors import LoweringError


def is_static(*values: Any) -> bool:
    return all(isinstance(value, np.ndarray | np.generic) for value in values)


def is_concrete(value: Any) -> bool:
    return is_static(value) and value.dtype != object


def is_range(value: Any, length: Any) -> bool:
    is_known = is_concrete(value) and not is_symbolic(length) and value.shape == (length,)
    return is_known and np.array_equal(value, np.arange(length))


def of(lengths: Any) -> np.ndarray:
    """A length, or a sequence of them, as an array."""
    many = isinstance(lengths, Sequence)
    array = np.empty(len(lengths) if many else 1, object)
    for index, length in enumerate(lengths if many else [lengths]):
        array[index] = length
    return array if many else array.reshape(())


def listed(value: Any) -> Any:
    """As Python numbers, for an argument that XLA needs to know in advance."""
    if not is_static(value):
        raise LoweringError("One of its shapes or axes depends on the data.")
    return value.tolist()


def traced(value: Any) -> Any:
    """As something that JAX can compute with."""
    if not is_static(value) or value.dtype != object:
        return value
    return jnp.stack([jnp.asarray(length, jnp.int32) for length in value.flat]).reshape(value.shape)


def typed(value: Any, dtype: np.dtype) -> Any:
    """With the dtype that TensorFlow gives it, unless it has to stay symbolic."""
    if is_symbolic(value) or isinstance(value, int | float):
        value = of(value)
    if is_static(value):
        if value.dtype == object and any(map(is_symbolic, value.flat)):
            if dtype.kind in "iu":
                return value
            value = traced(value)
        else:
            return np.asarray(value, dtype)
    return value if value.dtype == dtype and not value.aval.weak_type else value.astype(dtype)
