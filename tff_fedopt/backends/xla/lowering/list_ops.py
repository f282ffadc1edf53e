"""Tensor lists, as Keras's recurrent layers use them, and optionals: Python tuples, while tracing.

Each op takes the node's attributes, then its inputs.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import tensorflow as tf

from tff_fedopt.backends.xla.lowering.static import listed


class Items(tuple[Any, ...]):
    """A list's tensors; `None` stands for zeros of a shape that is not known yet."""


class ByBranch(Items):
    """What each branch of a conditional leaves for its own branch of the gradient."""


def _filled(attrs: Any, item: Any, shape: Any, others: Items) -> Any:
    if item is not None:
        return item
    known = next((other.shape for other in others if other is not None), None)
    dtype = tf.as_dtype(attrs["element_dtype"].type).as_numpy_dtype
    return jnp.zeros(listed(shape) if known is None else known, dtype)


def _set(_: Any, items: Items, index: Any, item: Any) -> Items:
    index = listed(index)
    return Items([*items[:index], *[None] * (index - len(items)), item, *items[index + 1 :]])


def add(first: Items, *rest: Items) -> Items:
    columns = (
        [item for item in column if item is not None] for column in zip(first, *rest, strict=True)
    )
    return Items(sum(items[1:], items[0]) if items else None for items in columns)


OPS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["EmptyTensorList", "OptionalNone"], lambda *_: Items()),
    "OptionalFromValue": lambda _, *values: Items(values),
    "OptionalGetValue": lambda _, items: list(items),
    "TensorListReserve": lambda _, shape, count: Items([None] * listed(count)),
    "TensorListFromTensor": lambda _, x, shape: Items(x[index] for index in range(len(x))),
    "TensorListLength": lambda _, items: len(items),
    "TensorListElementShape": lambda _, items: np.array(-1),
    "TensorListGetItem": lambda attrs, items, i, shape: _filled(
        attrs, items[listed(i)], shape, items
    ),
    "TensorListSetItem": _set,
    "TensorListPushBack": lambda _, items, item: Items([*items, item]),
    "TensorListPopBack": lambda _, items, shape: [Items(items[:-1]), items[-1]],
    "TensorListStack": lambda attrs, items, shape: jnp.stack(
        [_filled(attrs, item, shape, items) for item in items]
    ),
}
