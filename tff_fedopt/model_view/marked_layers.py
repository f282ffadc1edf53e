"""Marks Keras's normalisations, recurrences, GELU and SiLU. Their own code runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.graphs import marks
from tff_fedopt.support.internals import of_keras
from tff_fedopt.support.tensors import Tensors

_layers_2 = tf.keras.layers


def methods_for(layer: Any) -> dict[str, Any]:
    """A subclass may compute anything, so only the stock classes are marked."""
    if not (layer.built and layer.compute_dtype == layer.variable_dtype == "float32"):
        return {}
    if type(layer) in _METHODS:
        name, wrapper = _METHODS[type(layer)]
        return {name: functools.partial(wrapper, layer, getattr(layer, name))}
    if type(layer) in _ACTIVATED and _name_of(layer.activation) in ("gelu", "silu"):
        return {"activation": functools.partial(_activating, layer.activation)}
    return {}


def _name_of(activation: Any) -> str | None:
    return next((name for name, known in _ACTIVATIONS if activation is known), None)


def _marked(
    kind: str,
    compute: Callable[..., Tensors],
    inputs: Tensors,
    owner: Any,
    weights: Sequence[str],
    constants: Tensors,
    statistics: Sequence[Any] = (),
    **settings: Any,
) -> Tensors:
    """It takes `inputs`, `owner`'s `weights`, `constants` and `statistics`, which it also gives."""
    before = list(map(tf.convert_to_tensor, statistics))

    def pure(*tensors: tf.Tensor) -> Tensors:
        values = dict(zip(weights, tensors[len(inputs) :], strict=True))
        scope = keras.StatelessScope(list(zip(statistics, before, strict=True)))
        with scope, of_keras.replaced(owner, **values):
            results = compute(*tensors[: len(inputs)])
        return [*results, *(tf.stop_gradient(scope.get_current_value(s)) for s in statistics)]

    given = list(map(tf.convert_to_tensor, [*inputs, *(getattr(owner, n) for n in weights)]))
    results = marks.marked(kind, pure, given, [*constants, *before], **settings)
    for statistic, value in zip(statistics, results[len(results) - len(statistics) :], strict=True):
        statistic.assign(value)
    return results


def _is_dense(value: Any, least_rank: int) -> bool:
    is_float = tf.is_symbolic_tensor(value) and value.dtype == tf.float32
    return is_float and (value.shape.rank or 0) >= least_rank and bool(value.shape[-1])


def _normalising(layer: Any, call: Callable[..., Any], inputs: Any, **options: Any) -> Any:
    is_plain = _is_dense(inputs, 2) and layer.scale and layer.center
    is_plain = is_plain and tf.nest.flatten(layer.axis) in ([-1], [inputs.shape.rank - 1])
    settings: dict[str, Any]
    match layer:
        case layers.BatchNormalization():
            is_plain &= bool(options.get("training") is True and layer.trainable)
            is_plain &= options.get("mask") is None and not layer.renorm
            statistics = layer.moving_mean, layer.moving_variance
            settings = {
                "over": "batch",
                "statistics": statistics,
                "momentum": float(layer.momentum),
            }
        case layers.GroupNormalization() | _layers_2.GroupNormalization():
            is_plain &= layer.axis == -1 and options.get("mask") is None
            settings = {"over": "example", "groups": int(layer.groups)}
        case _:
            is_plain &= not getattr(layer, "rms_scaling", False)
            settings = {"over": "position", "groups": 1}
    if not is_plain:
        return call(inputs, **options)

    def compute(x: tf.Tensor) -> Tensors:
        return [call(x, **options)]

    settings["epsilon"] = float(layer.epsilon)
    return _marked("normalisation", compute, [inputs], layer, ["gamma", "beta"], [], **settings)[0]


def _activating(function: Callable[[Any], Any], x: Any) -> Any:
    if not _is_dense(x, 2):
        return function(x)
    return marks.marked("activation", lambda x: [function(x)], [x], [], name=_name_of(function))[0]


def _recurring(
    layer: Any,
    loop: Callable[..., Any],
    sequences: Any,
    initial_state: Any,
    mask: Any,
    training: Any = False,
) -> Any:
    cell, real = layer.cell, tf.nest.flatten(mask)[0]
    if not _is_usual(layer, sequences, real):
        return loop(sequences, initial_state, mask, training)

    def compute(x: tf.Tensor, *states: tf.Tensor) -> Tensors:
        last, outputs, final = loop(x, list(states), mask, training)
        return [outputs if layer.return_sequences else last, *final]

    dropouts = {}
    if training and cell.dropout:
        dropouts["kept"] = cell.get_dropout_mask(sequences[:, 0])
    if training and cell.recurrent_dropout:
        dropouts["recalled"] = cell.get_recurrent_dropout_mask(initial_state[0])
    by_gate = {name: tf.stack(tf.nest.flatten(masks), 1) for name, masks in dropouts.items()}
    output, *states = _recurrence(layer, compute, [sequences, *initial_state], real, **by_gate)
    return output, output, states


def _recurring_2(
    layer: Any,
    call: Callable[..., Any],
    inputs: Any,
    mask: Any = None,
    training: Any = None,
    initial_state: Any = None,
) -> Any:
    """Keras 2 draws a layer's dropout within its call, where a kernel cannot be given it."""
    sequences, *states = inputs if isinstance(inputs, list) else [inputs]
    real, drops = tf.nest.flatten(mask)[0], layer.dropout or layer.recurrent_dropout
    is_special = layer.stateful or layer.time_major or (drops and training is not False)
    if is_special or not _is_usual(layer, sequences, real):
        return call(inputs, mask, training, initial_state)

    def compute(x: tf.Tensor, *states: tf.Tensor) -> Tensors:
        with of_keras.replaced(layer, return_state=True):
            return call(x, real, training, list(states))

    states = states or initial_state or layer.get_initial_state(sequences)
    results = _recurrence(layer, compute, [sequences, *states], real)
    return results if layer.return_state else results[0]


def _is_usual(layer: Any, sequences: Any, real: Any) -> bool:
    cell = layer.cell
    has_gates = hasattr(cell, "recurrent_activation")
    return bool(
        _is_dense(sequences, 3)
        and (real is None or real.shape.rank == 2)
        and _name_of(cell.activation) in ("tanh", "relu")
        and (not has_gates or _name_of(cell.recurrent_activation) == "sigmoid")
        and (cell.use_bias and getattr(cell, "reset_after", True))
        and not (cell.activity_regularizer or layer.unroll)
    )


def _recurrence(
    layer: Any, compute: Callable[..., Tensors], inputs: Tensors, real: Any, **dropouts: tf.Tensor
) -> Tensors:
    given = dropouts if real is None else dropouts | {"real": tf.convert_to_tensor(real)}
    return _marked(
        "recurrence",
        compute,
        inputs,
        layer.cell,
        ["kernel", "recurrent_kernel", "bias"],
        list(given.values()),
        constants_are=list(given),
        backwards=bool(layer.go_backwards),
        every_step=bool(layer.return_sequences),
        zero_when_masked=bool(layer.zero_output_for_mask),
        is_relu=_name_of(layer.cell.activation) == "relu",
    )


def _of_both(*names: str) -> list[type]:
    return [getattr(module, name) for module in (layers, _layers_2) for name in names]


_RECURRENT = "LSTM", "GRU", "SimpleRNN"
_METHODS: dict[type, tuple[str, Callable[..., Any]]] = {
    layers.BatchNormalization: ("call", _normalising),  # Keras 2's is one op already
    **dict.fromkeys(_of_both("GroupNormalization", "LayerNormalization"), ("call", _normalising)),
    **{getattr(layers, name): ("inner_loop", _recurring) for name in _RECURRENT},
    **{getattr(_layers_2, name): ("call", _recurring_2) for name in _RECURRENT},
}
_ACTIVATED = _of_both("Activation", "Dense", "EinsumDense", "Conv1D", "Conv2D")
_ACTIVATIONS = [
    (name, module.get(name))
    for module in (keras.activations, tf.keras.activations)
    for name in ("gelu", "silu", "tanh", "relu", "sigmoid")
]
