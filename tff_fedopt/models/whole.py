"""A user's model as it is: no layer of ours goes around it, and `compile` says what it learns."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tree

from tff_fedopt.errors import InputError
from tff_fedopt.model_view import keras_models
from tff_fedopt.models import custom_code, objectives, preprocessors
from tff_fedopt.models.model import Model
from tff_fedopt.support import memory
from tff_fedopt.support.internals import of_keras

_PROBE_ROWS = 4
_ZERO = 1e-30  # as a threshold, which Keras wants above zero


def model_for(make: Callable[[], Any], x: Any, y: Any, compiled: Any = None) -> tuple[Model, Any]:
    """The model, and the inputs as its trained part takes them.

    `compiled` is the config of its `compile`, in place of its own.
    """
    like = tree.map_structure(_spec, x)

    def build() -> Any:
        if not isinstance(model := make(), keras_models.MODELS):
            raise InputError(f"--model must give a Keras model, but gave {model!r}.")
        if not model.built:
            keras_models.build_for(model, like)
        return model

    try:
        model, x, size = _fitting(build, x, y, compiled)
    except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
        if isinstance(error, InputError):
            raise
        shapes = tree.map_structure(lambda array: f"{array.dtype}{list(array.shape)}", (x, y))
        raise InputError(
            f"The model, or its loss, does not take x and y of {shapes}: {error}"
        ) from error
    memory.release(size)
    return model, x


def _spec(array: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec(array.shape, tf.string if array.dtype.kind in "OU" else array.dtype)


def _fitting(build: Callable[[], Any], x: Any, y: Any, compiled: Any) -> tuple[Model, Any, int]:
    """Also gives about the size of the copy that it tried out."""
    probe = build()
    front, body = preprocessors.split(probe)
    x = preprocessors.applied(front, x) if front else x
    if any(array.dtype.kind in "OU" for array in tree.flatten(x)):
        x = tree.map_structure(_as_bytes, x)
    inputs, labels = tree.map_structure(lambda array: tf.constant(array[:_PROBE_ROWS]), (x, y))
    outputs = body(inputs, training=False)
    with custom_code.named(probe) as objects:
        config = compiled or probe.get_compile_config() or {}
    library = keras.saving if isinstance(probe, keras.Model) else tf.keras.saving
    names = list(getattr(body, "output_names", None) or ()) or None  # its own list holds the model
    if config.get("loss") is None:
        config = keras.saving.serialize_keras_object(_inferred(probe, outputs, y))
        library = keras.saving

    def loss() -> Any:
        losses = library.deserialize_keras_object(config["loss"], objects)
        factors = keras.saving.deserialize_keras_object(config.get("loss_weights"))
        return of_keras.CompileLoss(losses, factors, output_names=names)

    def metrics() -> Any:
        lists = [config.get("metrics"), config.get("weighted_metrics")]
        made = keras.saving.deserialize_keras_object(lists, objects)
        for metric in tree.flatten(made):
            if isinstance(metric, tf.keras.metrics.Metric):
                raise InputError(f"Derive {metric.name} from keras.metrics.Metric, not tf.keras's.")
        return of_keras.CompileMetrics(*made, output_names=names)

    loss()(labels, outputs)
    has_metrics = bool(config.get("metrics") or config.get("weighted_metrics"))
    fed = (lambda model: preprocessors.split(model)[1]) if front else (lambda model: model)
    return Model(build, loss, [metrics] * has_metrics, fed=fed), x, 4 * probe.count_params()


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return np.char.encode(array.astype(str)).astype(object) if array.dtype.kind in "OU" else array


def _inferred(model: Any, outputs: Any, y: Any) -> dict[str, Any]:
    """The arguments of `compile` for a model that was given none, where the labels settle them."""
    losses = keras.losses
    if isinstance(y, np.ndarray) and tf.is_tensor(outputs):
        width, per_row = outputs.shape[-1], np.prod(outputs.shape[1:]) / np.prod(y.shape[1:])
        is_whole = not (y % 1).any() and y.min() >= 0
        logits = not objectives.are_probabilities(model, np.asarray(outputs))
        if is_whole and per_row == width > 1:
            if y.max() >= width:
                raise InputError(f"A label is {y.max():g}, but the model has {width} outputs.")
            return _classes(losses.SparseCategoricalCrossentropy(logits), "SparseCategorical")
        if is_whole and per_row == 1 and y.max() <= 1:
            if width > 1 and (y.sum(axis=-1) == 1).all():
                return _classes(losses.CategoricalCrossentropy(logits), "Categorical")
            return _classes(
                losses.BinaryCrossentropy(logits), "Binary", threshold=_ZERO if logits else 0.5
            )
        if per_row == 1:
            return {"loss": "mean_squared_error", "metrics": ["mean_absolute_error"]}
    raise InputError("These labels do not settle which loss is meant. Compile the model with one.")


def _classes(loss: Any, kind: str, **options: Any) -> dict[str, Any]:
    accuracy = getattr(keras.metrics, f"{kind}Accuracy")(name="accuracy", **options)
    return {"loss": loss, "metrics": [accuracy]}
