"""When Python collects its garbage, and returns memory to the system."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator

_FEWEST_BYTES = 32 << 20  # a smaller model does not repay the collection


def release(model_bytes: int) -> None:
    """A Keras model is held by cycles, and glibc then keeps its blocks for itself."""
    if model_bytes >= _FEWEST_BYTES:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def uncollected(*, lasting: bool = False) -> Iterator[None]:
    """Many new objects would set off collections, which each walk all of TensorFlow's.

    If they are `lasting`, as an import's are, they then join the oldest without being walked.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if lasting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
