"""Marks Keras 3's normalisations, recurrences, GELU and SiLU. Their own code runs."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tff_fedopt.graphs import marks
from tff_fedopt.model_view import time_distributed
from tff_fedopt.support.internals import of_keras
from tff_fedopt.support.tensors import Tensors


@contextlib.contextmanager
def marking(model: Any) -> Iterator[None]:
    """A subclass may compute anything, so only the stock classes are marked."""
    with contextlib.ExitStack() as stack:
        for layer in of_keras.layers_within(model):
            if type(layer) in _METHODS and _is_plain(layer):
                name, wrapper = _METHODS[type(layer)]
                method = functools.partial(wrapper, layer, getattr(layer, name))
                stack.enter_context(of_keras.method_replaced(layer, name, method))
            if type(layer) in _ACTIVATED and _is_plain(layer) and layer.activation in _ACTIVATIONS:
                method = functools.partial(_activating, layer.activation)
                stack.enter_context(of_keras.method_replaced(layer, "activation", method))
        yield


def _is_plain(layer: Any) -> bool:
    return layer.built and layer.dtype_policy.name == "float32"


def _marked(
    kind: str,
    compute: Callable[..., Tensors],
    inputs: Tensors,
    weights: Sequence[Any],
    constants: Tensors,
    statistics: Sequence[Any] = (),
    **settings: Any,
) -> Tensors:
    """The arguments are `inputs`, `weights`, `constants` and `statistics`, which it also gives."""
    before = list(map(tf.convert_to_tensor, statistics))

    def pure(*tensors: tf.Tensor) -> Tensors:
        values = zip([*weights, *statistics], [*tensors[len(inputs) :], *before], strict=True)
        with keras.StatelessScope(list(values)) as scope:
            results = compute(*tensors[: len(inputs)])
        return [*results, *(tf.stop_gradient(scope.get_current_value(s)) for s in statistics)]

    given = list(map(tf.convert_to_tensor, [*inputs, *weights]))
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
        case layers.GroupNormalization():
            is_plain &= layer.axis == -1
            settings = {"over": "example", "groups": int(layer.groups)}
        case _:
            is_plain &= not layer.rms_scaling
            settings = {"over": "position", "groups": 1}
    if not is_plain:
        return call(inputs, **options)

    def compute(x: tf.Tensor) -> Tensors:
        return [call(x, **options)]

    weights, epsilon = [layer.gamma, layer.beta], float(layer.epsilon)
    return _marked("normalisation", compute, [inputs], weights, [], epsilon=epsilon, **settings)[0]


def _activating(function: Callable[[Any], Any], x: Any) -> Any:
    if not _is_dense(x, 2):
        return function(x)
    return _marked("activation", lambda x: [function(x)], [x], [], [], name=function.__name__)[0]


def _recurring(
    layer: Any,
    loop: Callable[..., Any],
    sequences: Any,
    initial_state: Any,
    mask: Any,
    training: Any = False,
) -> Any:
    cell, real = layer.cell, tf.nest.flatten(mask)[0]
    has_usual_gates = isinstance(layer, layers.SimpleRNN) or (
        cell.recurrent_activation is keras.activations.sigmoid
        and getattr(cell, "reset_after", True)
    )
    if not (
        _is_dense(sequences, 3)
        and (real is None or real.shape.rank == 2)
        and (cell.activation in _SQUASHINGS and cell.use_bias and has_usual_gates)
        and not (cell.activity_regularizer or layer.unroll)
    ):
        return loop(sequences, initial_state, mask, training)

    def compute(x: tf.Tensor, *states: tf.Tensor) -> Tensors:
        last, outputs, final = loop(x, list(states), mask, training)
        return [outputs if layer.return_sequences else last, *final]

    given = {} if real is None else {"real": tf.convert_to_tensor(real)}
    if training and cell.dropout:
        given["kept"] = _by_gate(cell.get_dropout_mask(sequences[:, 0]))
    if training and cell.recurrent_dropout:
        given["recalled"] = _by_gate(cell.get_recurrent_dropout_mask(initial_state[0]))
    output, *states = _marked(
        "recurrence",
        compute,
        [sequences, *initial_state],
        [cell.kernel, cell.recurrent_kernel, cell.bias],
        list(given.values()),
        constants_are=list(given),
        backwards=bool(layer.go_backwards),
        every_step=bool(layer.return_sequences),
        zero_when_masked=bool(layer.zero_output_for_mask),
        is_relu=cell.activation is keras.activations.relu,
    )
    return output, output, states


def _by_gate(masks: Any) -> tf.Tensor:
    return tf.stack(tf.nest.flatten(masks), 1)


_METHODS: dict[type, tuple[str, Callable[..., Any]]] = {
    layers.BatchNormalization: ("call", _normalising),
    layers.GroupNormalization: ("call", _normalising),
    layers.LayerNormalization: ("call", _normalising),
    layers.TimeDistributed: ("call", time_distributed.at_once),
    layers.LSTM: ("inner_loop", _recurring),
    layers.GRU: ("inner_loop", _recurring),
    layers.SimpleRNN: ("inner_loop", _recurring),
}
_SQUASHINGS = keras.activations.tanh, keras.activations.relu
_ACTIVATIONS = keras.activations.gelu, keras.activations.silu
_ACTIVATED = layers.Activation, layers.Dense, layers.EinsumDense, layers.Conv1D, layers.Conv2D
