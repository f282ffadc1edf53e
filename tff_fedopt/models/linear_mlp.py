"""The default model for tables, which is conditioned so that one pair of rates suits any."""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

_DIRECTIONS = 8
_CURVATURE = 4.0
_ROWS_IN_A_SMALL_BATCH = 8
_HIDDEN_PENALTY = 0.03


class Conditioning(NamedTuple):
    """A row `x` becomes `scale * (x - (x @ directions.T * cuts) @ directions)`."""

    directions: np.ndarray
    cuts: np.ndarray
    scale: float


def conditioning(rows: np.ndarray) -> Conditioning:
    """Bounds a linear model's curvature on standardised `rows`, and leaves weak directions be.

    Correlated columns raise the curvature of the mean loss, and many columns that of one row.
    """
    from sklearn.utils.extmath import randomized_svd

    count, width = min(_DIRECTIONS, rows.shape[1]), rows.shape[1]
    _, singular, found = randomized_svd(rows, count + 1, random_state=0)
    moments, directions = np.zeros(count + 1), np.zeros((count + 1, width), np.float32)
    moments[: len(found)], directions[: len(found)] = singular**2 / len(rows), found
    level = max(_CURVATURE, moments[-1])
    cuts = 1 - np.sqrt(level / moments[:-1].clip(level))
    of_rows = np.vdot(rows, rows) / len(rows) - (moments - level).clip(0).sum()
    scale = math.sqrt(_CURVATURE / max(level, of_rows / _ROWS_IN_A_SMALL_BATCH))
    return Conditioning(directions[:-1], cuts, float(f"{scale:.2g}"))  # alike on every machine


def build(
    shape: tuple[int, ...], outputs: int, rows: int, fitted: Conditioning, bias: np.ndarray
) -> keras.Model:
    """A linear model, and beside it a hidden layer that must earn its place against a penalty.

    Its inputs have been multiplied by `fitted.scale`. It starts by giving `bias` for all, or it
    would fit noise while it learns how rare a class is. The linear part has scikit-learn's default
    penalty for so many `rows`.
    """
    # So that one pair of rates serves both: logits must grow large, and amounts settle finely.
    gain, share = (1.0, 0.6) if outputs > 1 else (0.4, 0.3)
    on_linear = keras.regularizers.L2((fitted.scale * gain) ** 2 / rows / 2)
    strength = _HIDDEN_PENALTY * math.sqrt(math.prod(shape) / rows)
    on_hidden = keras.regularizers.L2(strength * fitted.scale * gain * share / 2)
    source = layers.Input(shape)
    x = excess = layers.Flatten()(source)
    for kernel in (fitted.directions.T * fitted.cuts, fitted.directions):
        frozen = layers.Dense(kernel.shape[1], use_bias=False, trainable=False)
        excess = frozen(excess)
        frozen.set_weights([kernel.astype(np.float32)])
    x = x - excess
    linear = layers.Dense(outputs, kernel_regularizer=on_linear)
    line = linear(x)
    linear.set_weights([np.zeros(linear.kernel.shape, np.float32), np.float32(bias / gain)])
    hidden = layers.Dense(64, "relu", kernel_regularizer=on_hidden)(x)
    curve = layers.Dense(
        outputs, use_bias=False, kernel_initializer="zeros", kernel_regularizer=on_hidden
    )(hidden)
    return keras.Model(source, gain * (line + share * curve))
