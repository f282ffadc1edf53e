"""Models for users' own data: the defaults, or theirs, fitted to its inputs and labels."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers

from tff_fedopt.data.clients import digest
from tff_fedopt.data.features import Encoding
from tff_fedopt.errors import InputError
from tff_fedopt.model_view import keras_models
from tff_fedopt.models import columns, linear_mlp, objectives
from tff_fedopt.models.fitted import Fitted, Scaling
from tff_fedopt.models.model import Model
from tff_fedopt.support import plugins

type Shape = tuple[int, ...]
_ROWS_FOR_SCALING = 20_000
_CELLS_FOR_CONDITIONING = 2_000_000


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


DEFAULTS: dict[str, Any] = {
    "linear": linear,
    "mlp": mlp,
    "cnn": cnn,
    "linear_mlp": linear_mlp.build,
}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Attributes:
    training_rows: packed, if there is an `encoding`.
    scaled: whether they need no standardising by a default model.
    """

    shape: Shape
    dtype: str
    training_rows: np.ndarray
    encoding: Encoding | None = None
    scaled: bool = False

    @property
    def are_images(self) -> bool:
        channels_last = len(self.shape) == 3 and self.shape[2] <= 4
        return (channels_last or len(self.shape) == 2) and min(self.shape[:2]) >= 8

    def sample(self, most: int) -> np.ndarray:
        rows = self.training_rows[:: 1 + len(self.training_rows) // most]
        if self.encoding and self.encoding.vocabularies:
            return np.asarray(columns.expanded(rows, self.encoding))
        return rows

    def standardiser(self) -> Scaling | None:
        if self.scaled or self.encoding:
            return None
        rows = self.sample(_ROWS_FOR_SCALING)
        # Pixels share one scale, even when flattened: a corner that is nearly always blank would
        # otherwise be blown up wherever it is not.
        in_unit_range = rows.min() >= 0 and rows.max() <= 1
        axis = None if self.are_images or in_unit_range or rows.dtype == np.uint8 else 0
        mean, deviation = rows.mean(axis, np.float64), rows.std(axis, np.float64)
        scale = 1 / np.where(deviation > 0, deviation, 1)
        return np.asarray(scale).tolist(), np.asarray(-mean * scale).tolist()

    def conditioning(self) -> linear_mlp.Conditioning:
        rows = self.sample(2 + _CELLS_FOR_CONDITIONING // math.prod(self.shape))
        scale, offset = self.standardiser() or (1.0, 0.0)
        rows = rows * np.float32(scale) + np.float32(offset)
        return linear_mlp.conditioning(rows.reshape(len(rows), -1))


def model_for(
    name: str,
    inputs: Inputs,
    classes: int,
    labels: np.ndarray,
    start: Fitted | None = None,
    *,
    balanced: bool = False,
    arguments: dict[str, Any] | None = None,
) -> Model:
    """`name` is a default's, or a function `(input_shape, outputs) -> keras.Model`.

    It is fitted to the training `inputs` and `labels`, but for what the weights in `start` rely on.
    """
    if name == "auto":
        name = "cnn" if inputs.are_images else "mlp"
    body = DEFAULTS.get(name) or functools.partial(
        plugins.function_named(name, "--model"), **arguments or {}
    )
    front = inputs.standardiser() if name in DEFAULTS else None
    if body is linear_mlp.build:
        fitted = inputs.conditioning()
        scale, offset = (np.multiply(part, fitted.scale).tolist() for part in front or (1, 0))
        front, bias = (
            (scale, offset),
            np.log(_shares(labels, classes, balanced)) if classes else np.zeros(1),
        )
        body = functools.partial(body, rows=len(labels), fitted=fitted, bias=bias)
    back = label_scaling(labels, classes)
    fingerprint = ""
    if start and (taken := (start.inputs, start.labels)) != (front, back):
        front, back, fingerprint = start.inputs, back and (start.labels or back), str(taken)
    probe = _checked(body(inputs.shape, classes or 1), name, classes or 1)
    library, from_logits = columns.library_of(probe), True
    if classes and name not in DEFAULTS:
        outputs = probe(inputs.sample(4).astype(np.float32), training=False)
        from_logits = not objectives.are_probabilities(probe, np.asarray(outputs))

    def build() -> Any:
        source = library.layers.Input(inputs.shape, dtype=inputs.dtype)
        value = library.ops.cast(source, "float32") if inputs.dtype != "float32" else source
        value = library.layers.Rescaling(*front)(value) if front else value
        value = body(inputs.shape, classes or 1)(value)
        return library.Model(source, library.layers.Rescaling(*back)(value) if back else value)

    model = dataclasses.replace(
        with_objective(build, labels, classes, back, from_logits=from_logits, balanced=balanced),
        body=lambda built: built.layers[-2 if back else -1],
        fingerprint=fingerprint and digest(np.array(fingerprint)),
    )
    if encoding := inputs.encoding:
        return dataclasses.replace(
            model,
            fed=lambda built: columns.taking_packed(built, encoding),
            export=lambda trained: columns.taking_columns(trained, encoding),
        )
    return model


def label_scaling(labels: np.ndarray, classes: int) -> Scaling | None:
    return None if classes else (float(labels.std()) or 1.0, float(labels.mean()))


def with_objective(
    build: objectives.Build,
    labels: np.ndarray,
    classes: int,
    back: Scaling | None,
    *,
    from_logits: bool = True,
    balanced: bool = False,
) -> Model:
    """For classes, or for amounts that the model has scaled `back`."""
    if balanced and not classes:
        raise InputError("--class_weights is for classes, and these labels are amounts.")
    if back:
        model, constant = objectives.regressor(build, back[0]), np.array([labels.mean()])
    else:
        weights = 1 / (classes * _shares(labels, classes, False)) if balanced else None
        model = objectives.classifier(build, from_logits=from_logits, weights=weights)
        shares = _shares(labels, classes, balanced)
        constant = np.log(shares) if from_logits else shares
    return dataclasses.replace(model, constant=constant)


def _shares(labels: np.ndarray, classes: int, balanced: bool) -> np.ndarray:
    counts = np.bincount(labels, minlength=classes).clip(0.5)  # a test row may have any class
    return np.full(classes, 1 / classes) if balanced else counts / counts.sum()


def _checked(model: Any, name: str, outputs: int) -> Any:
    if not isinstance(model, keras_models.MODELS):
        raise InputError(f"{name} must return a Keras model, but returned {model!r}.")
    if getattr(model, "preprocessor", None) is not None:
        raise InputError(
            f"{name} gives a model with a preprocessor, which a call of it skips. Put that layer "
            "and the model in a keras.Sequential, or save the model and give its .keras file."
        )
    if not model.built or model.output_shape != (None, outputs):
        shape = model.output_shape if model.built else "unknown, for want of an Input layer"
        raise InputError(
            f"{name} must give outputs of shape (None, {outputs}), but theirs is {shape}."
        )
    return model
