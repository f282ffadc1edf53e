"""Arrays that start on a cache line. TensorFlow copies any other that it is fed."""

import math

import numpy as np

_LINE = 64
_FEWEST_BYTES = 1 << 17  # a smaller array is copied faster than it is aligned


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < _FEWEST_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(size + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def copy(array: np.ndarray) -> np.ndarray:
    made = empty(array.shape, array.dtype)
    made[...] = array
    return made


def is_shared(value: object) -> bool:
    """Whether it is a large array that nobody writes to."""
    is_large = isinstance(value, np.ndarray) and value.nbytes >= _FEWEST_BYTES
    return is_large and not value.flags.writeable  # type: ignore[attr-defined]


def read_only(array: np.ndarray) -> np.ndarray:
    """A large array as one that backends share and never copy. It may be a view of `array`."""
    if not isinstance(array, np.ndarray) or array.nbytes < _FEWEST_BYTES:
        return array
    is_aligned = array.flags.c_contiguous and not array.ctypes.data % _LINE
    if is_aligned and not array.flags.writeable:
        return array
    shared = array.view() if is_aligned else copy(array)
    shared.flags.writeable = False
    return shared
