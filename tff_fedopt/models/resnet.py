"""Reddi et al.'s pre-activation ResNet for CIFAR, with its augmentation."""

import dataclasses
from collections.abc import Callable

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.models import objectives
from tff_fedopt.models.model import Model

BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
_IMAGE = (32, 32, 3)
_GROUPS = 2  # TFF's baseline has drifted to 32
_L2 = 1e-4


def _centre(height: int, width: int) -> layers.Layer:
    spare = _IMAGE[0] - height, _IMAGE[1] - width
    return layers.Cropping2D([(pixels // 2, pixels - pixels // 2) for pixels in spare])


class Distort(layers.Layer):
    """In training, a random crop for the batch and a random flip for each image."""

    def __init__(self, height: int, width: int):
        super().__init__()
        self._size, self._centre = (height, width), _centre(height, width)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], *self._size, shape[3]

    def call(self, images: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training:
            return self._centre(images)
        for axis, length in enumerate(self._size, 1):
            start = tf.random.uniform([], 0, _IMAGE[0] - length + 1, tf.int32)
            images = tf.gather(images, start + tf.range(length), axis=axis)
        flipped = tf.random.uniform([tf.shape(images)[0], 1, 1, 1]) < 0.5
        return tf.where(flipped, images[:, :, ::-1], images)


def _conv(value: keras.KerasTensor, filters: int, size: int, stride: int = 1) -> keras.KerasTensor:
    return layers.Conv2D(
        filters,
        size,
        stride,
        padding="same",
        use_bias=False,
        kernel_initializer="he_normal",
        kernel_regularizer=keras.regularizers.L2(_L2),
    )(value)


def _norm(value: keras.KerasTensor) -> keras.KerasTensor:
    return layers.GroupNormalization(_GROUPS)(value)


def _activate(value: keras.KerasTensor) -> keras.KerasTensor:
    return layers.ReLU()(_norm(value))


def resnet(name: str, height: int, width: int, classes: int) -> keras.Model:
    """Standardises each image. As in the paper's code, only the stem shrinks it."""
    images = layers.Input((height, width, 3))
    value = layers.LayerNormalization([1, 2, 3], 1e-6, center=False, scale=False)(images)
    value = layers.MaxPool2D(3, 2, padding="same")(_activate(_conv(value, 64, 7, 2)))
    widths = [64 << stage for stage, count in enumerate(BLOCKS[name]) for _ in range(count)]
    for block, filters in enumerate(widths):
        branch = _conv(_activate(value) if block else value, filters, 3)
        branch = _conv(_activate(branch), filters, 3)
        shortcut = value if value.shape[-1] == filters else _norm(_conv(value, filters, 1))
        value = layers.Add()([shortcut, branch])
    logits = layers.Dense(
        classes,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        kernel_regularizer=keras.regularizers.L2(_L2),
        bias_regularizer=keras.regularizers.L2(_L2),
    )(layers.GlobalAveragePooling2D()(_activate(value)))
    return keras.Model(images, logits)


def cifar_classifier(name: str, height: int, width: int, classes: int, distort: bool) -> Model:
    def behind(crop: Callable[[int, int], layers.Layer], body: keras.Model) -> keras.Model:
        images = layers.Input(_IMAGE, dtype="uint8")
        return keras.Model(images, body(crop(height, width)(keras.ops.cast(images, "float32"))))

    model = objectives.classifier(
        lambda: behind(Distort if distort else _centre, resnet(name, height, width, classes))
    )
    return dataclasses.replace(model, export=lambda trained: behind(_centre, trained.layers[-1]))
