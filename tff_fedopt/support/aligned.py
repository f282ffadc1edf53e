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
