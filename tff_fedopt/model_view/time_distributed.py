"""Keras 3's `TimeDistributed` on all steps at once.

Keras calls the inner layer for each step, and each step's gradient is as large as the whole input.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.support.internals import of_keras

_WINDOWED = "Conv", "MaxPooling", "AveragePooling", "GlobalMaxPooling", "GlobalAveragePooling"
_BY_EXAMPLE = {
    *(getattr(layers, f"{kind}{rank}D") for kind in _WINDOWED for rank in (1, 2, 3)),
    *(layers.Dense, layers.Embedding, layers.Flatten, layers.Reshape, layers.InputLayer),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.Dropout, layers.LayerNormalization),
    *(layers.LSTM, layers.GRU, layers.SimpleRNN, layers.Bidirectional, keras.Sequential),
    *(layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell),
}


def at_once(layer: Any, call: Callable[..., Any], inputs: Any, **options: Any) -> Any:
    """Gives `call` one step of a longer batch, if no example affects another in the inner layer."""
    is_sized = tf.is_symbolic_tensor(inputs) and inputs.shape[1:].is_fully_defined()
    if not (is_sized and all(map(_is_by_example, of_keras.layers_within(layer.layer)))):
        return call(inputs, **options)
    if (mask := options.get("mask")) is not None:
        options["mask"] = _regrouped(mask, 1)
    return _regrouped(call(_regrouped(inputs, 1), **options), inputs.shape[1])


def _is_by_example(layer: Any) -> bool:
    """An activation of the user's own may look at the whole batch."""
    if type(layer) not in _BY_EXAMPLE:
        return False
    functions = [getattr(layer, name, None) for name in ("activation", "recurrent_activation")]
    is_stock = all(getattr(f, "__module__", "").startswith("keras.") for f in functions if f)
    shared = "activity_regularizer", "noise_shape", "stateful", "return_state"
    return is_stock and not any(getattr(layer, name, None) for name in shared)


def _regrouped(tensor: tf.Tensor, steps: int) -> tf.Tensor:
    made = tf.reshape(tensor, tf.concat([[-1, steps], tf.shape(tensor)[2:]], 0))
    return tf.ensure_shape(made, [None, steps, *tensor.shape[2:]])
