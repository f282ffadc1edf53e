"""Reddi et al.'s model that predicts tags."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.models.model import Model
from tff_fedopt.models.objectives import Loss, Ratio
from tff_fedopt.support.internals import of_tensorflow


class BagOfWords(layers.Layer):
    """`Dense` on a bag given as (word numbers, amounts). Its gradient has only their rows."""

    def __init__(self, words: int, units: int):
        super().__init__()
        self.kernel = self.add_weight((words, units), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((units,), "zeros", name="bias")

    def compute_output_shape(self, shapes: Any) -> tuple[int | None, int]:
        return shapes[0][0], self.bias.shape[0]

    def call(self, bag: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        words, amounts = bag
        indices = tf.where(tf.not_equal(amounts, 0))
        examples, shares = indices[:, 0], tf.gather_nd(amounts, indices)
        rows = tf.cast(tf.gather_nd(words, indices), tf.int64)
        shape = tf.stack([tf.shape(words, tf.int64)[0], self.kernel.shape[0]])

        @of_tensorflow.custom_gradient  # TensorFlow's is dense
        def product(kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.IndexedSlices]]:
            def gradient(upstream: tf.Tensor) -> tf.IndexedSlices:
                values = tf.gather(upstream, examples) * shares[:, None]
                return tf.IndexedSlices(values, rows, tf.shape(kernel))

            bags = tf.SparseTensor(tf.stack([examples, rows], axis=1), shares, shape)
            return tf.sparse.sparse_dense_matmul(bags, kernel), gradient

        return product(tf.convert_to_tensor(self.kernel)) + self.bias


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Of each example: the mean over tags. `tf.nn`'s version takes 20 passes for its gradient."""

    @of_tensorflow.custom_gradient
    def by_tag(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        losses = tf.nn.relu(logits) - logits * labels + tf.math.log(1 + tf.exp(-tf.abs(logits)))
        return losses, lambda upstream: upstream * (tf.sigmoid(logits) - labels)

    return tf.reduce_mean(by_tag(logits), axis=-1)


def tag_predictor(words: int, tags: int) -> Model:
    """Logistic regression. The loss is the mean over tags, summed over the batch."""

    def build() -> keras.Model:
        bag = layers.Input((None,), dtype="int32"), layers.Input((None,))
        return keras.Model(bag, BagOfWords(words, tags)(bag))

    def export(trained: keras.Model) -> keras.Model:
        dense = keras.Sequential([layers.Input((words,)), layers.Dense(tags)])
        dense.set_weights(trained.get_weights())
        return dense

    def precision(labels: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return (logits > 0) & (labels > 0), logits > 0

    def recall(labels: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        best = tf.math.top_k(logits, min(5, tags)).indices
        return tf.gather(labels > 0, best, batch_dims=1), labels > 0

    bag_spec = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None])
    return Model(
        build,
        lambda: Loss(cross_entropy, summed=True),
        [lambda: Ratio("precision", precision), lambda: Ratio("recall_at_5", recall)],
        export,
        (bag_spec, tf.TensorSpec([None, tags])),
    )
