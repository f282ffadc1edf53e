"""Keras 3's `TimeDistributed` on all steps at once.

Keras calls the inner layer for each step, and each step's gradient is as large as the whole input.
If the number of steps is unknown, Keras 3.16 takes the size of the batch for it.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.errors import InputError
from tff_fedopt.support.internals import of_keras

_SPATIAL = re.compile(r".*(Conv|Pooling|UpSampling|ZeroPadding|Cropping)\dD(Transpose)?")
_BY_EXAMPLE = {
    *(kind for name, kind in vars(layers).items() if _SPATIAL.fullmatch(name)),
    *(layers.Dense, layers.Embedding, layers.Flatten, layers.Reshape, layers.InputLayer),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.Dropout, layers.LayerNormalization),
    *(layers.LSTM, layers.GRU, layers.SimpleRNN, layers.Bidirectional, keras.Sequential),
    *(layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell),
}


def methods_for(layer: Any) -> dict[str, Any]:
    if type(layer).call is not layers.TimeDistributed.call:
        return {}
    if all(map(_is_by_example, of_keras.layers_within(layer.layer))):
        return {"call": functools.partial(_at_once, layer.call)}
    return {"call": functools.partial(_by_step, layer, layer.call)}


def _by_step(layer: Any, call: Callable[..., Any], inputs: Any, **options: Any) -> Any:
    if inputs.shape[1] is None:
        raise InputError(
            f"Layer {layer.name} needs a fixed number of steps in input_spec. Without one, "
            f"Keras's TimeDistributed({type(layer.layer).__name__}) is wrong in a graph."
        )
    return call(inputs, **options)


def _at_once(call: Callable[..., Any], inputs: Any, **options: Any) -> Any:
    """Gives `call` one step of a longer batch."""
    if (mask := options.get("mask")) is not None:
        options["mask"] = _regrouped(mask, [None, 1], [-1, 1])
    outputs = call(_regrouped(inputs, [None, 1], [-1, 1]), **options)
    return _regrouped(outputs, inputs.shape[:2], tf.shape(inputs)[:2])


def _is_by_example(layer: Any) -> bool:
    """No example affects another. A user's own activation may look at the whole batch."""
    if type(layer) not in _BY_EXAMPLE:
        return False
    functions = [getattr(layer, name, None) for name in ("activation", "recurrent_activation")]
    is_stock = all(getattr(f, "__module__", "").startswith("keras.") for f in functions if f)
    shared = "activity_regularizer", "noise_shape", "stateful", "return_state"
    return is_stock and not any(getattr(layer, name, None) for name in shared)


def _regrouped(tensor: tf.Tensor, known: Any, sizes: Any) -> tf.Tensor:
    """With other `sizes` on its first two axes."""
    made = tf.reshape(tensor, tf.concat([sizes, tf.shape(tensor)[2:]], 0))
    return tf.ensure_shape(made, [*known, *tensor.shape[2:]])
