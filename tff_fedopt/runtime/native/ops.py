"""Python functions, compiled by Numba, as TensorFlow ops, through TensorFlow's C API for kernels.

Such an op runs on the calling thread, without the GIL, on tensors of any shape. XLA would hand it
to another thread, and compile each shape anew.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import tensorflow as tf
from numba.core.types import ExternalFunction, int32, int64, uintp, void, voidptr

from tff_fedopt.graphs import nodes

_LIBRARY = str(Path(tf.sysconfig.get_lib()) / "libtensorflow_framework.so.2")
_API = ctypes.CDLL(_LIBRARY)
llvmlite.binding.load_library_permanently(_LIBRARY)

_external: Any = ExternalFunction
_new_status = _external("TF_NewStatus", voidptr())
_delete_status = _external("TF_DeleteStatus", void(voidptr))
_get_input = _external("TF_GetInput", void(voidptr, int32, uintp, voidptr))
_set_output = _external("TF_SetOutput", void(voidptr, int32, uintp, voidptr))
_data = _external("TF_TensorData", voidptr(uintp))
_size = _external("TF_TensorElementCount", int64(uintp))
_delete_tensor = _external("TF_DeleteTensor", void(uintp))

_KERNELS: dict[str, Any] = {}  # TensorFlow holds only their addresses


def _can_cache() -> bool:
    """Numba refuses to compile for its cache if it has nowhere to write, as in some containers."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        return False
    return True


CACHE = _can_cache()


@numba.njit(cache=CACHE)
def array(context: Any, index: int, dtype: Any) -> np.ndarray:
    """In an op, an input as a flat array. It is also that output, so writing it gives a result."""
    tensor, status = np.empty(1, np.uintp), _new_status()
    _get_input(context, index, tensor.ctypes.data, status)
    _set_output(context, index, tensor[0], status)
    flat = numba.carray(_data(tensor[0]), _size(tensor[0]), dtype)
    _delete_tensor(tensor[0])
    _delete_status(status)
    return flat


def op(function: Callable[[Any, Any], None], variant: str = "") -> Callable[..., list[tf.Tensor]]:
    """`function(_, context)` takes every input with `array`. It can report no error."""
    kernel = numba.cfunc(
        void(voidptr, voidptr), cache=CACHE, error_model="numpy", fastmath={"contract"}
    )(function)
    name = "TffFedopt" + function.__name__.title().replace("_", "") + variant
    if _KERNELS.setdefault(name, kernel) is kernel:  # TensorFlow aborts on a second of that name
        _register(name, kernel)

    def apply(*inputs: tf.Tensor) -> list[tf.Tensor]:
        dtypes = tf.compat.v1.AttrValue(list={"type": [t.dtype.as_datatype_enum for t in inputs]})
        outputs = nodes.create_op(name, inputs, {"T": dtypes}).outputs
        return [tf.ensure_shape(new, old.shape) for new, old in zip(outputs, inputs, strict=True)]

    return apply


def own_zeros(shape: list[Any], dtype: tf.DType) -> tf.Tensor:
    """Unlike `tf.zeros`, never a constant, so an op may write it."""
    return tf.raw_ops.Empty(shape=shape, dtype=dtype, init=True)


def _register(name: str, kernel: Any) -> None:
    status, definition = _call("NewStatus"), _call("NewOpDefinitionBuilder", name.encode())
    _call("OpDefinitionBuilderAddAttr", definition, b"T: list(type)")
    _call("OpDefinitionBuilderAddInput", definition, b"before: T")
    _call("OpDefinitionBuilderAddOutput", definition, b"after: T")
    any_shapes = _API.TF_ShapeInferenceContextSetUnknownShape
    _call("OpDefinitionBuilderSetShapeInferenceFunction", definition, any_shapes)
    _call("RegisterOpDefinition", definition, status)
    builder = _call("NewKernelBuilder", name.encode(), b"CPU", None, kernel.ctypes, None)
    _call("RegisterKernelBuilder", name.encode(), builder, status)
    _call("DeleteStatus", status)


def _call(name: str, *arguments: Any) -> ctypes.c_void_p:
    function = _API[f"TF_{name}"]
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))
