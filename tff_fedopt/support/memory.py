"""Returning a dropped model's memory to the system."""

import ctypes
import gc

_FEWEST_BYTES = 32 << 20  # a smaller model does not repay the collection


def release(model_bytes: int) -> None:
    """A Keras model is held by cycles, and glibc then keeps its blocks for itself."""
    if model_bytes >= _FEWEST_BYTES:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
