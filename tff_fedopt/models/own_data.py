"""Models for users' own data: the defaults, or theirs, fitted to its inputs and labels."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from tff_fedopt import keras_models, plugins
from tff_fedopt.data.features import Encoding
from tff_fedopt.errors import InputError
from tff_fedopt.models import columns, objectives
from tff_fedopt.models.model import Model

type Shape = tuple[int, ...]
_ROWS_FOR_SCALING = 20_000


def linear(shape: Shape, outputs: int) -> keras.Model:
    return keras.Sequential([layers.Input(shape), layers.Flatten(), layers.Dense(outputs)])


def mlp(shape: Shape, outputs: int) -> keras.Model:
    hidden = layers.Dense(64, "relu")
    return keras.Sequential([layers.Input(shape), layers.Flatten(), hidden, layers.Dense(outputs)])


def cnn(shape: Shape, outputs: int) -> keras.Model:
    if len(shape) not in (2, 3):
        raise InputError(f"--model=cnn needs images, but an example has shape {shape}.")
    model = keras.Sequential([layers.Input(shape), layers.Reshape((*shape[:2], -1))])
    for filters in (16, 32, 32, 32, 32):
        model.add(layers.Conv2D(filters, 3, padding="same"))
        model.add(layers.MaxPool2D(padding="same"))
        model.add(layers.ReLU())
        if max(model.output_shape[1:3]) <= 8:
            break
    for layer in (layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(outputs)):
        model.add(layer)
    return model


_DEFAULTS = {"linear": linear, "mlp": mlp, "cnn": cnn}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Attributes: the default models standardise by `training_rows`, if given."""

    shape: Shape
    dtype: str
    training_rows: np.ndarray | None = None
    encoding: Encoding | None = None

    @property
    def are_images(self) -> bool:
        channels_last = len(self.shape) == 3 and self.shape[2] <= 4
        return (channels_last or len(self.shape) == 2) and min(self.shape[:2]) >= 8

    def standardiser(self) -> Callable[[], list[layers.Layer]]:
        if self.training_rows is None:
            return list
        rows = self.training_rows[:: 1 + len(self.training_rows) // _ROWS_FOR_SCALING]
        # Pixels share one scale, even when flattened: a corner that is nearly always blank would
        # otherwise be blown up wherever it is not.
        in_unit_range = rows.min() >= 0 and rows.max() <= 1
        axis = None if self.are_images or in_unit_range or rows.dtype == np.uint8 else 0
        mean, deviation = rows.mean(axis, np.float64), rows.std(axis, np.float64)
        deviation = np.where(deviation > 0, deviation, 1)
        scale = 1 / deviation
        return lambda: [
            layers.Rescaling(np.asarray(scale).tolist(), np.asarray(-mean * scale).tolist())
        ]


def model_for(name: str, inputs: Inputs, classes: int, training_labels: np.ndarray) -> Model:
    """`name` is a default's, or a function `(input_shape, outputs) -> keras.Model`."""
    if name == "auto":
        name = "cnn" if inputs.are_images else "mlp"
    body = _DEFAULTS.get(name) or plugins.function_named(name, "--model")
    front = inputs.standardiser() if name in _DEFAULTS else list
    probe = _checked(body(inputs.shape, classes or 1), name, classes or 1)
    mean, deviation = float(training_labels.mean()), float(training_labels.std()) or 1.0

    def build() -> Any:
        library = columns.library_of(probe)
        source = library.layers.Input(inputs.shape, dtype=inputs.dtype)
        stack = [*front(), body(inputs.shape, classes or 1)]
        value = library.ops.cast(source, "float32") if inputs.dtype != "float32" else source
        for layer in stack if classes else [*stack, library.layers.Rescaling(deviation, mean)]:
            value = layer(value)
        return library.Model(source, value)

    if classes:
        model = objectives.classifier(build, from_logits=not _ends_in_softmax(probe))
    else:
        model = objectives.regressor(build, deviation)
    if encoding := inputs.encoding:
        return dataclasses.replace(
            model, export=lambda trained: columns.taking_columns(trained, encoding)
        )
    return model


def _checked(model: Any, name: str, outputs: int) -> Any:
    if not isinstance(model, keras_models.MODELS):
        raise InputError(f"{name} must return a Keras model, but returned {model!r}.")
    if not model.built or model.output_shape != (None, outputs):
        shape = model.output_shape if model.built else "unknown, for want of an Input layer"
        raise InputError(
            f"{name} must give outputs of shape (None, {outputs}), but theirs is {shape}."
        )
    return model


def _ends_in_softmax(model: Any) -> bool:
    last = model.layers[-1]
    if isinstance(last, keras_models.MODELS):
        return _ends_in_softmax(last)
    activation = getattr(getattr(last, "activation", None), "__name__", "")
    return isinstance(last, columns.library_of(model).layers.Softmax) or activation in (
        "softmax",
        "softmax_v2",
        "sigmoid",
    )
