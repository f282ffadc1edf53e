"""The ordinary models, of stock Keras layers alone. Each function gives a model and its loss."""

import math

import keras
import numpy as np
import ordinary as O
from keras import layers


def _classifier(inputs, features, classes=O.CLASSES):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return keras.Model(inputs, layers.Dense(classes)(features)), loss


def resnet(size):
    def conv(x, width, kernel=3, stride=1):
        x = layers.Conv2D(width, kernel, stride, "same", use_bias=False)(x)
        return layers.GroupNormalization(O.GROUPS)(x)

    images = keras.Input((size.length, size.length, 3))
    x = layers.ReLU()(conv(images, size.width))
    for factor, stride in ((1, 1), (2, 2), (4, 2)):
        width = factor * size.width
        y = conv(layers.ReLU()(conv(x, width, 3, stride)), width)
        x = layers.ReLU()(y + (x if stride == 1 else layers.Conv2D(width, 1, stride)(x)))
    return _classifier(images, layers.GlobalAveragePooling2D()(x))


def depthwise(size):
    def normalised(layer, x):
        return layers.ReLU()(layers.BatchNormalization()(layer(x)))

    images = keras.Input((size.length, size.length, 3))
    x = normalised(layers.Conv2D(size.width, 3, 2, "same", use_bias=False), images)
    for factor, stride in ((2, 1), (4, 2), (4, 1), (8, 2)):
        x = normalised(layers.DepthwiseConv2D(3, stride, "same", use_bias=False), x)
        x = normalised(layers.Conv2D(factor * size.width, 1, use_bias=False), x)
    return _classifier(images, layers.GlobalAveragePooling2D()(x))


def lstm(size):
    text = keras.Input((size.length,), dtype="int64")
    x = layers.Embedding(size.words, size.width // 4)(text)
    for _ in range(2):
        x = layers.LSTM(size.width, return_sequences=True)(x)
    return _classifier(text, x, size.words)


def bigru(size):
    text = keras.Input((size.length,), dtype="int64")
    x = layers.Embedding(size.words, size.width, mask_zero=True)(text)
    return _classifier(text, layers.Bidirectional(layers.GRU(size.width))(x))


def transformer(size):
    text = keras.Input((size.length,), dtype="int64")
    x = layers.Embedding(size.words, size.width)(text) + O.positions(size)
    for _ in range(2):
        attended = layers.MultiHeadAttention(O.HEADS, size.width // O.HEADS)(x, x)
        x = layers.LayerNormalization()(x + attended)
        hidden = layers.Dense(4 * size.width, "gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(size.width)(hidden))
    return _classifier(text, layers.GlobalAveragePooling1D()(x))


def conv1d(size):
    x = series = keras.Input((size.length, O.SENSORS))
    for factor in (1, 2, 2):
        x = layers.MaxPooling1D()(layers.Conv1D(factor * size.width, 5, activation="relu")(x))
    return _classifier(series, layers.GlobalAveragePooling1D()(x))


def unet(size):
    def block(x, width):
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        return x

    x = images = keras.Input((size.length, size.length, 1))
    skips = []
    for factor in (1, 2):
        skips.append(block(x, factor * size.width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 4 * size.width)
    for factor in (2, 1):
        x = layers.Conv2DTranspose(factor * size.width, 2, 2)(x)
        x = block(layers.Concatenate()([x, skips.pop()]), factor * size.width)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    return keras.Model(images, layers.Conv2D(1, 1)(x)), loss


def recommender(size):
    pairs = keras.Input((2,), dtype="int64")
    both = [layers.Embedding(size.words, size.width)(pairs[:, side]) for side in (0, 1)]
    x = layers.Dense(2 * size.width, "relu")(layers.Concatenate()(both))
    return keras.Model(pairs, layers.Dense(1)(x)), keras.losses.MeanSquaredError()


def multiply_adds(model, x):
    """In the matrix products and convolutions of one training pass over the examples `x`."""
    total = 0
    for layer in model.layers:
        kernels = sum(math.prod(v.shape) for v in layer.weights if "kernel" in v.name)
        if isinstance(layer, layers.LSTM | layers.Bidirectional):
            total += 3 * kernels * np.count_nonzero(x)
        elif isinstance(layer, layers.MultiHeadAttention):
            _, steps, width = layer.output.shape
            total += 3 * len(x) * steps * (kernels + 2 * steps * width)
        elif kernels:
            grid = layer.input if isinstance(layer, layers.Conv2DTranspose) else layer.output
            passes = 2 if layer.input is model.inputs[0] else 3  # the data needs no gradient
            total += passes * len(x) * math.prod(grid.shape[1:-1]) * kernels
    return int(total)


def build(w):
    """The workload's model, at its initial weights, and its loss."""
    model, loss = globals()[w.kind](w.size)
    draw = O.kernels()
    for weight in model.trainable_weights:
        if "kernel" in weight.name or weight.name == "embeddings":
            weight.assign(draw(*weight.shape))
    return model, loss
