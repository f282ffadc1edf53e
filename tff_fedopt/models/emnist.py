"""Models for 28 by 28 handwriting. The classifiers give logits."""

import keras
from keras import layers

from tff_fedopt.models.model import Model

_IMAGE = (28, 28, 1)


def cnn_dropout(classes: int) -> keras.Model:
    """Reddi et al.'s CNN. The second ReLU follows the pooling: the same function, for less."""
    return keras.Sequential(
        [
            layers.Input(_IMAGE),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3),
            layers.MaxPool2D(),
            layers.ReLU(),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, "relu"),
            layers.Dropout(0.5),
            layers.Dense(classes),
        ]
    )


def cnn(classes: int) -> keras.Model:
    """McMahan et al.'s CNN."""
    model = keras.Sequential([layers.Input(_IMAGE)])
    for filters in (32, 64):
        model.add(layers.Conv2D(filters, 5, padding="same"))
        model.add(layers.MaxPool2D())
        model.add(layers.ReLU())
    for layer in (layers.Flatten(), layers.Dense(512, "relu"), layers.Dense(classes)):
        model.add(layer)
    return model


def _dense(classes: int, *hidden: int) -> keras.Model:
    stack = [layers.Dense(width, "relu") for width in hidden]
    return keras.Sequential([layers.Input(_IMAGE), layers.Flatten(), *stack, layers.Dense(classes)])


CLASSIFIERS = {
    "cnn_dropout": cnn_dropout,
    "cnn": cnn,
    "2nn": lambda classes: _dense(classes, 200, 200),
    "logistic": _dense,
}


def autoencoder() -> Model:
    """Reddi et al.'s. Their rates need the loss summed over the batch, where TFF takes the mean."""

    def build() -> keras.Model:
        widths = (1000, 500, 250, 30, 250, 500, 1000, 784)
        stack = [layers.Dense(width, None if width == 30 else "sigmoid") for width in widths]
        return keras.Sequential([layers.Input((784,)), *stack])

    return Model(
        build, lambda: keras.losses.MeanSquaredError("sum"), [keras.metrics.MeanSquaredError]
    )
