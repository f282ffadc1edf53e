"""Importing TFF, which pip cannot install by itself."""

import atexit
import contextlib
import functools
import gc
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator


def require_tff() -> None:
    if importlib.util.find_spec("tensorflow_federated") is None:
        raise ModuleNotFoundError(
            "TensorFlow Federated is not installed. It pins a withdrawn package, so it has to be "
            "installed without its pins:\n\n    pip install --no-deps tensorflow-federated==0.87.0",
            name="tensorflow_federated",
        )
    require_keras_2()


@functools.cache
def require_keras_2() -> None:
    if not (version := importlib.metadata.version("keras")).startswith("2."):
        raise ModuleNotFoundError(
            f"Keras {version} is installed, but TensorFlow Federated works only with Keras 2:\n\n"
            "    pip install keras==2.14.0",
            name="keras",
        )


@contextlib.contextmanager
def importing_tff() -> Iterator[None]:
    """TensorFlow's import makes millions of objects that live for good: spare the collector."""
    require_tff()
    if "tensorflow_federated" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _release_default_context() -> None:
    """TFF's own prints a traceback if it is still there when Python unloads its modules."""
    if tff := sys.modules.get("tensorflow_federated"):
        tff.test.set_no_default_context()
