"""A model's own tokenizer or preprocessor, taken off its front so that it runs only once."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tree

from tff_fedopt.data.examples import check_size
from tff_fedopt.errors import InputError

_ROWS_AT_ONCE = 512
_VECTORIZERS = keras.layers.TextVectorization | tf.keras.layers.TextVectorization


def split(model: Any) -> tuple[Callable[[Any], Any] | None, Any]:
    """The front, if there is one, and the model that takes what the front gives."""
    if (preprocessor := getattr(model, "preprocessor", None)) is not None:  # KerasHub's
        return preprocessor, model
    fronts = [layer for layer in model.layers if isinstance(layer, _VECTORIZERS)]
    if len(fronts) != 1 or len(getattr(model, "inputs", None) or ()) != 1:
        return None, model
    make = keras.Model if isinstance(model, keras.Model) else tf.keras.Model
    layer, rest = fronts[0], model.layers[1:]
    if model.layers[0] is layer:  # a Sequential, whose layers may have been called more than once
        source = keras.Input if make is keras.Model else tf.keras.Input
        tokens = value = source(layer.output.shape[1:], dtype=layer.output.dtype)
        for later in rest:
            value = later(value)
        return layer, make(tokens, value)
    return make(model.inputs[0], layer.output), make(layer.output, model.output)


def applied(front: Callable[[Any], Any], x: Any) -> Any:
    """To every row. Sequences of tokens are padded with zeros to the longest."""
    count, parts = len(tree.flatten(x)[0]), []
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = tree.map_structure(lambda array, at=start: _tensor(array[at:][:_ROWS_AT_ONCE]), x)
        made = front(rows)
        if not all(isinstance(part, tf.Tensor | np.ndarray) for part in tree.flatten(made)):
            raise InputError("The model's tokenizer must give dense tensors, not ragged or sparse.")
        parts.append(tree.map_structure(np.asarray, made))
        check_size(
            sum(a[0].nbytes for a in tree.flatten(parts[-1])) * count, "The preprocessed data"
        )
    return tree.map_structure(_joined, *parts)


def _tensor(array: np.ndarray) -> tf.Tensor:
    return tf.constant(array.tolist() if array.dtype.kind in "OU" else array)


def _joined(*parts: np.ndarray) -> np.ndarray:
    shape = np.max([part.shape for part in parts], axis=0)
    margins = [[(0, 0), *np.outer((shape - part.shape)[1:], [0, 1])] for part in parts]
    return np.concatenate(list(map(np.pad, parts, margins, strict=True)))
