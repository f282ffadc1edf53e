"""The FedNova paper's model, for --model=experiments/vgg.py:vgg11."""

import keras
from keras import layers


def vgg11(shape: tuple[int, ...], outputs: int) -> keras.Model:
    """For 8-bit images, with a weight decay of 1e-4."""
    decay = dict.fromkeys(("kernel_regularizer", "bias_regularizer"), keras.regularizers.l2(5e-5))
    stack = [layers.Input(shape), layers.Rescaling(1 / 64, -2)]
    for widths in ([64], [128], [256] * 2, [512] * 2, [512] * 2):
        for width in widths:
            options = {"padding": "same", "activation": "relu", "kernel_initializer": "he_normal"}
            stack.append(layers.Conv2D(width, 3, **options, **decay))
        stack.append(layers.MaxPool2D())
    stack.append(layers.Flatten())
    for _ in range(2):
        stack += [layers.Dropout(0.5), layers.Dense(512, "relu", **decay)]
    return keras.Sequential([*stack, layers.Dense(outputs, **decay)])
