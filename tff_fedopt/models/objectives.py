"""The loss and metrics for each common kind of prediction."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tff_fedopt.model_view import keras_models
from tff_fedopt.models.model import Model

type Build = Callable[[], Any]


class Ratio(keras.metrics.Metric):
    """The ratio of two sums, whose terms `terms(labels, predictions)` gives."""

    def __init__(self, name: str, terms: Callable[[tf.Tensor, tf.Tensor], tuple[Any, Any]]):
        super().__init__(name=name)
        self._terms = terms
        self._sums = [self.add_variable((), "zeros", name=part) for part in ("above", "below")]

    def update_state(
        self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: None = None
    ) -> None:
        for total, terms in zip(self._sums, self._terms(y_true, y_pred), strict=True):
            total.assign_add(tf.reduce_sum(tf.cast(terms, tf.float32)))

    def result(self) -> tf.Tensor:
        return tf.math.divide_no_nan(*self._sums)


class Loss(keras.losses.Loss):
    """The mean, or the sum, of `terms(labels, predictions)`."""

    def __init__(self, terms: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], *, summed: bool = False):
        super().__init__()
        self._terms, self._reduce = terms, tf.reduce_sum if summed else tf.reduce_mean

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: None = None) -> tf.Tensor:
        return self._reduce(self._terms(y_true, y_pred))  # Keras's would turn indices into floats


def classifier(build: Build, *, from_logits: bool = True, weights: Any = None) -> Model:
    """For labels that are class numbers. `weights` has a factor on the loss for each class."""

    def weighted(labels: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
        losses = keras.losses.sparse_categorical_crossentropy(labels, predictions, from_logits)
        return losses * tf.gather(tf.constant(weights, losses.dtype), labels)

    def loss() -> keras.losses.Loss:
        if weights is None:
            return keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits)
        return Loss(weighted)

    metrics = [lambda: keras.metrics.SparseCategoricalAccuracy(name="accuracy")]
    return Model(build, loss, metrics, from_logits=from_logits)


def regressor(build: Build, deviation: float) -> Model:
    """The loss is in units of `deviation`, so that rates carry over; the metrics are not."""

    def halved_square(labels: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
        return tf.square((tf.reshape(predictions, [-1]) - labels) / deviation) / 2

    metrics = [keras.metrics.RootMeanSquaredError, keras.metrics.MeanAbsoluteError]
    return Model(build, lambda: Loss(halved_square), metrics)


def are_probabilities(model: Any, outputs: np.ndarray) -> bool:
    """A softmax has too many spellings to look for, so it is known by what it gives."""
    sums = outputs.sum(axis=-1, dtype=np.float64)
    is_softmax = outputs.shape[-1] > 1 and outputs.min() >= 0 and np.allclose(sums, 1, atol=0.01)
    return bool(is_softmax) or _ends_in_sigmoid(model)


def _ends_in_sigmoid(model: Any) -> bool:
    last = model.layers[-1]
    if isinstance(last, keras_models.MODELS):
        return _ends_in_sigmoid(last)
    return getattr(getattr(last, "activation", None), "__name__", "") == "sigmoid"
