"""Reddi et al.'s models for text."""

import tensorflow as tf
from keras import layers

from tff_fedopt.models.objectives import Loss, Ratio
from tff_fedopt.tasks.task import Model


def next_word(vocabulary: int) -> tf.keras.Model:
    return tf.keras.Sequential(
        [
            layers.Input((None,), dtype=tf.int32),
            layers.Embedding(vocabulary, 96, mask_zero=True),
            layers.LSTM(670, return_sequences=True),
            layers.Dense(96),
            layers.Dense(vocabulary),
        ]
    )


def next_character(vocabulary: int) -> tf.keras.Model:
    return tf.keras.Sequential(
        [
            layers.Input((None,), dtype=tf.int32),
            layers.Embedding(vocabulary, 8, mask_zero=True),
            *(
                layers.LSTM(256, kernel_initializer="he_normal", return_sequences=True)
                for _ in "12"
            ),
            layers.Dense(vocabulary),
        ]
    )


class BagOfWords(layers.Layer):
    """`Dense` on a bag given as (word numbers, amounts). Its gradient has only their rows."""

    def __init__(self, words: int, units: int):
        super().__init__()
        self.kernel = self.add_weight("kernel", (words, units), initializer="glorot_uniform")
        self.bias = self.add_weight("bias", (units,), initializer="zeros")

    def call(self, bag: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        words, amounts = bag
        return tf.einsum("bwu,bw->bu", tf.gather(self.kernel, words), amounts) + self.bias


def tag_predictor(words: int, tags: int) -> Model:
    """Logistic regression. The loss is the mean over tags, summed over the batch."""

    def build() -> tf.keras.Model:
        bag = layers.Input((None,), dtype=tf.int32), layers.Input((None,))
        return tf.keras.Model(bag, BagOfWords(words, tags)(bag))

    def export(trained: tf.keras.Model) -> tf.keras.Model:
        dense = tf.keras.Sequential([layers.Input((words,)), layers.Dense(tags)])
        dense.layers[0].kernel, dense.layers[0].bias = trained.weights
        return dense

    def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), axis=-1)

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
