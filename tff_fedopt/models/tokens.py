"""Reddi et al.'s models that predict the next token, trained without arithmetic on padding."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.models.model import Model
from tff_fedopt.models.objectives import Loss, Ratio

PADDING = 0


def next_word(vocabulary: int) -> keras.Model:
    embedding, recurrent = layers.Embedding(vocabulary, 96), layers.LSTM(670, return_sequences=True)
    return _on_tokens(embedding, recurrent, layers.Dense(96), layers.Dense(vocabulary))


def next_character(vocabulary: int) -> keras.Model:
    embedding, options = layers.Embedding(vocabulary, 8), {"kernel_initializer": "he_normal"}
    stack = [layers.LSTM(256, return_sequences=True, **options) for _ in range(2)]
    return _on_tokens(embedding, *stack, layers.Dense(vocabulary))


def _on_tokens(*stack: layers.Layer) -> keras.Model:
    """Each LSTM is given the mask itself: in Keras 3.16 the first would not pass it on."""
    value = tokens = layers.Input((None,), dtype="int32")
    real = keras.ops.not_equal(tokens, PADDING)
    for layer in stack:
        layer.supports_masking = True  # or it warns of that
        value = layer(value, mask=real) if isinstance(layer, layers.LSTM) else layer(value)
    return keras.Model(tokens, value)


class Predictions(NamedTuple):
    lengths: tf.Tensor
    """Of each row. It is first because TFF takes the batch size from the first."""
    indices: tf.Tensor
    """(row, step) of each input token that is not padding."""
    logits: tf.Tensor


class Packed(keras.Model):
    """Runs `plain`, an embedding followed by LSTMs and dense layers, the last on real tokens."""

    def __init__(self, plain: keras.Model):
        super().__init__()
        self.plain, self.built = plain, True

    def call(self, tokens: tf.Tensor) -> Predictions:
        real = tf.not_equal(tokens, PADDING)
        indices = tf.cast(tf.where(real), tf.int32)
        _, embedding, *stack = self.plain.layers
        value = embedding(tokens)
        for layer in [layer for layer in stack if isinstance(layer, layers.LSTM)]:
            value = layer(value, mask=real)
        value = tf.gather_nd(value, indices)
        for layer in [layer for layer in stack if not isinstance(layer, layers.LSTM)]:
            value = layer(value)
        return Predictions(tf.math.count_nonzero(real, 1, dtype=tf.int32), indices, value)


def _entries(labels: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.range(tf.size(labels)), tf.cast(labels, tf.int32)], axis=1)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(weights * tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def mean_over_positions(labels: tf.Tensor, predicted: Predictions) -> tf.Tensor:
    """The paper's loss, which counts padding too.

    Keras repeats a row's last output at its padded steps, and their label is padding, as the last
    one's is. So the last real token stands for them all.
    """
    rows, steps = tf.unstack(predicted.indices, axis=1)
    lengths = tf.gather(predicted.lengths, rows)
    repeats = tf.where(tf.equal(steps + 1, lengths), tf.shape(labels)[1] - steps, 1)
    weights = tf.cast(repeats, tf.float32) / tf.cast(tf.size(labels), tf.float32)
    return cross_entropy(predicted.logits, tf.gather_nd(labels, predicted.indices), weights)


class TokenCount(keras.metrics.Sum):
    def __init__(self) -> None:
        super().__init__("num_tokens", "int64")

    def update_state(self, y_true: tf.Tensor, y_pred: Any, sample_weight: None = None) -> None:
        super().update_state(tf.math.count_nonzero(y_true))


def _hits(skipped: Sequence[int], labels: tf.Tensor, predicted: Predictions) -> tuple[Any, Any]:
    labels = tf.gather_nd(labels, predicted.indices)
    counted = tf.reduce_all(tf.not_equal(labels[:, None], [PADDING, *skipped]), axis=1)
    return _is_argmax(predicted.logits, labels) & counted, counted


def _is_argmax(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """`tf.argmax` is slow, so it only settles the rows where no logit exceeds the label's."""
    rows = tf.where(tf.gather_nd(logits, _entries(labels)) >= tf.reduce_max(logits, axis=1))
    first = tf.argmax(tf.gather_nd(logits, rows), axis=1, output_type=tf.int32)
    hits = tf.equal(first, tf.cast(tf.gather_nd(labels, rows), tf.int32))
    return tf.scatter_nd(rows, tf.cast(hits, tf.int32), tf.shape(labels, tf.int64)) > 0


def token_predictor(
    plain: Callable[[], keras.Model], accuracies: Mapping[str, Sequence[int]]
) -> Model:
    """Each accuracy skips padding and its own tokens."""
    metrics = [
        functools.partial(Ratio, name, functools.partial(_hits, skipped))
        for name, skipped in accuracies.items()
    ]
    return Model(
        lambda: Packed(plain()),
        lambda: Loss(mean_over_positions),
        [*metrics, TokenCount],
        export=lambda trained: trained.plain,
    )
