"""Python functions, compiled by Numba, as TensorFlow ops, through TensorFlow's C API for kernels.

Such an op runs on the calling thread, without the GIL, on tensors of any shape. XLA would hand it
to another thread, and compile each shape anew.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import tensorflow as tf
from numba.core.types import ExternalFunction, int32, int64, uintp, void, voidptr

from tff_fedopt.support.internals import numba_cache
from tff_fedopt.support.internals.numba_helpers import helper
from tff_fedopt.support.internals.of_tensorflow import OWN_OPS, create_op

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
_rank = _external("TF_NumDims", int32(uintp))
_dimension = _external("TF_Dim", int64(uintp, int32))
_delete_tensor = _external("TF_DeleteTensor", void(uintp))
_reuse_or_allocate = _external(
    "TF_ForwardInputOrAllocateOutput",
    uintp(voidptr, uintp, int32, int32, uintp, int32, uintp, voidptr),
)
_set_status = _external("TF_SetStatus", void(voidptr, int32, uintp))
_fail = _external("TF_OpKernelContext_Failure", void(voidptr, voidptr))
_INVALID_ARGUMENT = tf.errors.INVALID_ARGUMENT
_DIGIT = 1  # holds the place of one in a reason

_FUNCTIONS: dict[str, Callable[[Any, Any], None]] = {}  # of the ops that are defined
_KERNELS: dict[str, Any] = {}  # TensorFlow holds only their addresses
_REGISTERING = threading.Lock()


@helper
def _input(context: Any, index: int, is_output: bool) -> tuple[Any, int, int, int]:
    """Its data, which the context keeps alive; its size; and its rows and columns as a matrix."""
    tensor, status = np.empty(1, np.uintp), _new_status()
    _get_input(context, index, tensor.ctypes.data, status)
    if is_output:
        _set_output(context, index, tensor[0], status)
    data, size, rank = _data(tensor[0]), _size(tensor[0]), _rank(tensor[0])
    rows = _dimension(tensor[0], 0) if rank == 2 else 1
    columns = _dimension(tensor[0], rank - 1) if rank else 1
    _delete_tensor(tensor[0])
    _delete_status(status)
    return data, size, rows, columns


@helper
def array(context: Any, index: int, dtype: Any) -> np.ndarray:
    """In an op, an input as a flat array. It is also that output, so writing it gives a result."""
    data, size, _, _ = _input(context, index, True)
    return numba.carray(data, size, dtype)


@helper
def matrix(context: Any, index: int, dtype: Any) -> np.ndarray:
    """In an op, an input of rank 2 at most, only to be read. A vector is one row."""
    data, _, rows, columns = _input(context, index, False)
    return numba.carray(data, (rows, columns), dtype)


@helper
def flat(context: Any, index: int, dtype: Any) -> np.ndarray:
    """In an op, an input of any rank, only to be read."""
    data, size, _, _ = _input(context, index, False)
    return numba.carray(data, size, dtype)


@helper
def shape(context: Any, index: int) -> np.ndarray:
    tensor, status = np.empty(1, np.uintp), _new_status()
    _get_input(context, index, tensor.ctypes.data, status)
    sizes = np.empty(_rank(tensor[0]), np.int64)
    for axis in range(len(sizes)):
        sizes[axis] = _dimension(tensor[0], axis)
    _delete_tensor(tensor[0])
    _delete_status(status)
    return sizes


@helper
def result(context: Any, index: int, shape: Any) -> np.ndarray:
    """An output of float32, flat. It lies over the first input if nothing else holds that.

    If memory has run out, the op fails and this is empty.
    """
    first, sizes, status = np.zeros(1, np.int32), np.asarray(shape), _new_status()
    tensor = _reuse_or_allocate(
        context, first.ctypes.data, 1, index, sizes.ctypes.data, len(sizes), 0, status
    )
    if tensor:
        data, size = _data(tensor), _size(tensor)
        _delete_tensor(tensor)
    else:
        data, size = context, 0
        _fail(context, status)
    _delete_status(status)
    return numba.carray(data, size, np.float32)


@helper
def refuse(context: Any, index: int, number: int = 0) -> None:
    """Makes the op raise `InvalidArgumentError`, with the `reason` that is this input."""
    status, text = _new_status(), matrix(context, index, np.uint8)[0].copy()
    rest, is_negative = np.uint64(abs(number)), number < 0
    for at in np.flatnonzero(text == _DIGIT)[::-1]:
        if rest or text[at + 1] == 0:
            text[at], rest = np.uint64(48) + rest % np.uint64(10), rest // np.uint64(10)
        else:
            text[at], is_negative = ord("-") if is_negative else ord(" "), False
    _set_status(status, _INVALID_ARGUMENT, text.ctypes.data)
    _fail(context, status)
    _delete_status(status)


def reason(text: str, *, ends_in_number: bool = False) -> tf.Tensor:
    return tf.constant([*text.encode(), *[_DIGIT] * 20 * ends_in_number, 0], tf.uint8)


def op(function: Callable[[Any, Any], None]) -> Callable[..., list[tf.Tensor]]:
    """`function(_, context)` takes every input with `array`.

    Or it takes them with `matrix` and fills each `result`; then call the op with their shapes.
    A graph that has it can run once `register_kernels` is called.
    """
    name = OWN_OPS + function.__name__.title().replace("_", "")

    def apply(*inputs: tf.Tensor, results: Sequence[Any] = ()) -> list[tf.Tensor]:
        with _REGISTERING:
            if name not in _FUNCTIONS:  # TensorFlow aborts on a second of that name
                _FUNCTIONS[name] = function
                _define(name)
        made: Sequence[Any] = [tf.TensorSpec(shape, tf.float32) for shape in results] or inputs
        attrs = {"Tin": _dtypes(inputs), "Tout": _dtypes(made)}
        outputs = create_op(name, inputs, attrs).outputs
        return [tf.ensure_shape(new, like.shape) for new, like in zip(outputs, made, strict=True)]

    return apply


def _dtypes(tensors: Sequence[Any]) -> tf.compat.v1.AttrValue:
    return tf.compat.v1.AttrValue(list={"type": [t.dtype.as_datatype_enum for t in tensors]})


def own_zeros(shape: list[Any], dtype: tf.DType) -> tf.Tensor:
    """Unlike `tf.zeros`, never a constant, so an op may write it."""
    return tf.raw_ops.Empty(shape=shape, dtype=dtype, init=True)


def register_kernels() -> None:
    """Of the ops used so far; all at once, since TensorFlow then copies its whole registry."""
    with _REGISTERING:
        for name in _FUNCTIONS.keys() - _KERNELS.keys():
            kernel = _KERNELS[name] = numba_cache.cfunc(
                _FUNCTIONS[name], void(voidptr, voidptr), error_model="numpy", fastmath={"contract"}
            )
            builder = _call("NewKernelBuilder", name.encode(), b"CPU", None, kernel.ctypes, None)
            _call("RegisterKernelBuilder", name.encode(), builder, status := _call("NewStatus"))
            _call("DeleteStatus", status)


def _define(name: str) -> None:
    status, definition = _call("NewStatus"), _call("NewOpDefinitionBuilder", name.encode())
    for attr in (b"Tin", b"Tout"):
        _call("OpDefinitionBuilderAddAttr", definition, attr + b": list(type)")
    _call("OpDefinitionBuilderAddInput", definition, b"before: Tin")
    _call("OpDefinitionBuilderAddOutput", definition, b"after: Tout")
    any_shapes = _API.TF_ShapeInferenceContextSetUnknownShape
    _call("OpDefinitionBuilderSetShapeInferenceFunction", definition, any_shapes)
    _call("RegisterOpDefinition", definition, status)
    _call("DeleteStatus", status)


def _call(name: str, *arguments: Any) -> ctypes.c_void_p:
    function = _API[f"TF_{name}"]
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))
