"""Models for users' own data: the defaults, or theirs, fitted to its inputs and labels."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from keras import layers

from tff_fedopt import plugins
from tff_fedopt.data.features import Encoding
from tff_fedopt.errors import InputError
from tff_fedopt.models import objectives
from tff_fedopt.models.model import Model

Shape = tuple[int, ...]
_ROWS_FOR_SCALING = 20_000


def linear(shape: Shape, outputs: int) -> tf.keras.Model:
    return tf.keras.Sequential([layers.Input(shape), layers.Flatten(), layers.Dense(outputs)])


def mlp(shape: Shape, outputs: int) -> tf.keras.Model:
    hidden = layers.Dense(64, "relu")
    return tf.keras.Sequential(
        [layers.Input(shape), layers.Flatten(), hidden, layers.Dense(outputs)]
    )


def cnn(shape: Shape, outputs: int) -> tf.keras.Model:
    if len(shape) not in (2, 3):
        raise InputError(f"--model=cnn needs images, but an example has shape {shape}.")
    model = tf.keras.Sequential([layers.Input(shape), layers.Reshape((*shape[:2], -1))])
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
    """`name` is a default's, or a function `(input_shape, outputs) -> tf.keras.Model`."""
    if name == "auto":
        name = "cnn" if inputs.are_images else "mlp"
    body = _DEFAULTS.get(name) or plugins.function_named(name, "--model")
    front = inputs.standardiser() if name in _DEFAULTS else list
    probe = _checked(body(inputs.shape, classes or 1), name, classes or 1)
    mean, deviation = float(training_labels.mean()), float(training_labels.std()) or 1.0

    def build() -> tf.keras.Model:
        source = layers.Input(inputs.shape, dtype=inputs.dtype)
        stack = [*front(), body(inputs.shape, classes or 1)]
        value = tf.cast(source, tf.float32) if inputs.dtype != "float32" else source
        for layer in stack if classes else [*stack, layers.Rescaling(deviation, mean)]:
            value = layer(value)
        return tf.keras.Model(source, value)

    if classes:
        model = objectives.classifier(build, from_logits=not _ends_in_softmax(probe))
    else:
        model = objectives.regressor(build, deviation)
    if encoding := inputs.encoding:
        return dataclasses.replace(model, export=lambda trained: _taking_columns(trained, encoding))
    return model


def _checked(model: object, name: str, outputs: int) -> tf.keras.Model:
    if not isinstance(model, tf.keras.Model):
        raise InputError(f"{name} must return a tf.keras.Model (Keras 2), but returned {model!r}.")
    if not model.built or model.output_shape != (None, outputs):
        shape = model.output_shape if model.built else "unknown, for want of an Input layer"
        raise InputError(
            f"{name} must give outputs of shape (None, {outputs}), but theirs is {shape}."
        )
    return model


def _ends_in_softmax(model: tf.keras.Model) -> bool:
    last = model.layers[-1]
    if isinstance(last, tf.keras.Model):
        return _ends_in_softmax(last)
    activation = getattr(getattr(last, "activation", None), "__name__", "")
    return isinstance(last, layers.Softmax) or activation in ("softmax", "softmax_v2", "sigmoid")


def _taking_columns(trained: tf.keras.Model, encoding: Encoding) -> tf.keras.Model:
    """`trained` behind the encoding, in plain Keras layers: it takes a dict of columns."""
    columns = {name: layers.Input((1,), dtype="float64") for name in encoding.scales}
    parts = []
    if columns:  # all in one layer, since Keras takes quadratic time in the number of layers
        means, deviations = np.transpose(list(encoding.scales.values())).tolist()
        numbers = tf.concat(list(columns.values()), axis=1)
        scaled = (numbers - means) / deviations  # Rescaling would round these to float32
        filled = tf.where(tf.math.is_nan(scaled), tf.zeros_like(scaled), scaled)
        parts.append(tf.cast(filled, tf.float32))
    for name, vocabulary in encoding.vocabularies.items():
        columns[name] = layers.Input((1,), dtype="string")
        text = tf.strings.lower(tf.strings.strip(columns[name]), encoding="utf-8")
        parts.append(
            layers.StringLookup(vocabulary=vocabulary, output_mode="multi_hot")(text)[:, 1:]
        )
    return tf.keras.Model(columns, trained(tf.concat(parts, axis=1)))
