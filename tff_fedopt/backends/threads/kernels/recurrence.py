"""A recurrent layer over whole sequences, and its gradients, with no arithmetic on masked steps.

Only the recurrent product is left in the loop. The real steps lie packed, in the order of time, so
the inputs' product and the weights' gradients are one product each.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels import gathered
from tff_fedopt.backends.threads.kernels.contractions import contract
from tff_fedopt.backends.threads.kernels.lanes import copy, load, store, tanh
from tff_fedopt.backends.threads.kernels.vectors import LANES, compiled
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_cache import borrowing
from tff_fedopt.support.tensors import Tensors

_SAVED = 5  # vectors that a step leaves for its gradient
_GRU, _LSTM = 3, 4  # their gates; a simple layer has one


@dataclasses.dataclass(frozen=True)
class Recurrence:
    constants_are: Sequence[str]
    """Of `real`, the mask of steps, and `kept`, the inputs' dropout."""
    backwards: bool
    every_step: bool
    zero_when_masked: bool

    def forward(self, x: tf.Tensor, *rest: tf.Tensor) -> tuple[Tensors, Tensors]:
        count = len(rest) - 3 - len(self.constants_are)
        initial, (kernel, recurrent, bias), constants = (
            rest[:count],
            rest[count:][:3],
            rest[count + 3 :],
        )
        given, units = dict(zip(self.constants_are, constants, strict=True)), recurrent.shape[0]
        batch, steps = tf.unstack(grid := tf.shape(x)[:2])
        real = tf.broadcast_to(tf.cast(given.get("real", True), tf.bool), grid)
        real = tf.reverse(real, [1]) if self.backwards else real
        times, rows = tf.unstack(tf.cast(tf.where(tf.transpose(real)), tf.int32), 2, 1)
        places = rows * steps + (steps - 1 - times if self.backwards else times)
        kept = tf.gather(given["kept"], rows) if "kept" in given else tf.ones([])
        inputs = tf.gather(tf.reshape(x, [-1, x.shape[2]]), places) * kept
        biases = tf.reshape(bias, [-1, recurrent.shape[1]])
        outputs, final, before, saved = _recur(
            real,
            tf.nn.bias_add(contract("ni", "ig", "ng", inputs, kernel), biases[0]),
            recurrent,
            biases[1] if recurrent.shape[1] == _GRU * units else tf.zeros_like(bias),
            tf.concat(initial, 1),
            c_api.reason("The shapes in a recurrent layer do not fit."),
            results=[[None, n * units] for n in (1, count, 1, _SAVED)],
        )
        # Until its first real step a sequence gives zeros, whatever its state.
        shown = tf.cast(real, tf.float32)
        shown = shown if self.zero_when_masked else tf.minimum(tf.cumsum(shown, 1), 1)
        states, outputs = tf.split(final, count, 1), tf.reshape(outputs, [batch, steps, units])
        output = self._shown(outputs if self.every_step else states[0], shown)
        return [output, *states], [
            real,
            recurrent,
            before,
            saved,
            shown,
            inputs,
            kernel,
            places,
            kept,
        ]

    def _shown(self, output: tf.Tensor, shown: tf.Tensor) -> tf.Tensor:
        if "real" not in self.constants_are:
            return output
        return output * (shown[:, :, None] if self.every_step else shown[:, -1:])

    def backward(self, memory: Tensors, upstream: Tensors) -> Tensors:
        real, recurrent, before, saved, shown, inputs, kernel, places, kept = memory
        (units, width), (batch, steps) = recurrent.shape, tf.unstack(tf.shape(real))
        by_output, by_states = self._shown(upstream[0], shown), list(upstream[1:])
        if not self.every_step:
            by_states[0], by_output = by_states[0] + by_output, tf.zeros([0, units])
        by_initial, by_driven, by_inner = _recur_back(
            real,
            recurrent,
            saved,
            tf.reshape(by_output, [-1, units]),
            tf.concat(by_states, 1),
            results=[[None, len(by_states) * units], [None, width], [None, width]],
        )
        by_bias = tf.raw_ops.BiasAddGrad(out_backprop=by_driven)
        if width == _GRU * units:
            by_bias = tf.stack([by_bias, tf.raw_ops.BiasAddGrad(out_backprop=by_inner)])
        else:
            by_inner = by_driven
        by_inputs = contract("ng", "ig", "ni", by_driven, kernel) * kept
        by_x = tf.math.unsorted_segment_sum(by_inputs, places, batch * steps)
        return [
            tf.reshape(by_x, [batch, steps, kernel.shape[0]]),
            *tf.split(by_initial, len(by_states), 1),
            contract("ni", "ng", "ig", inputs, by_driven),
            contract("nu", "ng", "ug", before, by_inner),
            by_bias,
        ]


@borrowing
def _sigmoid(x: Any) -> Any:
    return 0.5 * tanh(0.5 * x) + 0.5


@borrowing
def _lstm(state: Any, saved: Any, driven: Any, inner: Any) -> None:
    for u in range(0, state.shape[1], LANES):
        i = _sigmoid(load(driven, (0, u)) + load(inner, (0, u)))
        f = _sigmoid(load(driven, (1, u)) + load(inner, (1, u)))
        g = tanh(load(driven, (2, u)) + load(inner, (2, u)))
        o = _sigmoid(load(driven, (3, u)) + load(inner, (3, u)))
        old = load(state, (1, u))
        store(state, (1, u), f * old + i * g)
        store(state, (0, u), o * tanh(f * old + i * g))
        for index, vector in enumerate((i, f, g, o, old)):
            store(saved, (index, u), vector)


@borrowing
def _lstm_back(by_state: Any, by_gates: Any, saved: Any) -> None:
    for u in range(0, by_state.shape[1], LANES):
        i, f, g = load(saved, (0, u)), load(saved, (1, u)), load(saved, (2, u))
        o, old, by_h = load(saved, (3, u)), load(saved, (4, u)), load(by_state, (0, u))
        squashed = tanh(f * old + i * g)
        by_c = load(by_state, (1, u)) + by_h * o * (1 - squashed * squashed)
        store(by_gates, (0, u), by_c * g * i * (1 - i))
        store(by_gates, (1, u), by_c * old * f * (1 - f))
        store(by_gates, (2, u), by_c * i * (1 - g * g))
        store(by_gates, (3, u), by_h * squashed * o * (1 - o))
        store(by_state, (0, u), 0 * by_h)
        store(by_state, (1, u), by_c * f)


@borrowing
def _gru(state: Any, saved: Any, driven: Any, inner: Any) -> None:
    for u in range(0, state.shape[1], LANES):
        z = _sigmoid(load(driven, (0, u)) + load(inner, (0, u)))
        r = _sigmoid(load(driven, (1, u)) + load(inner, (1, u)))
        recalled, old = load(inner, (2, u)), load(state, (0, u))
        new = tanh(load(driven, (2, u)) + r * recalled)
        store(state, (0, u), z * old + (1 - z) * new)
        for index, vector in enumerate((z, r, new, recalled, old)):
            store(saved, (index, u), vector)


@borrowing
def _gru_back(by_state: Any, by_driven: Any, by_inner: Any, saved: Any) -> None:
    for u in range(0, by_state.shape[1], LANES):
        z, r, new = load(saved, (0, u)), load(saved, (1, u)), load(saved, (2, u))
        recalled, old, by_h = load(saved, (3, u)), load(saved, (4, u)), load(by_state, (0, u))
        by_new = by_h * (1 - z) * (1 - new * new)
        by_gates = by_h * (old - new) * z * (1 - z), by_new * recalled * r * (1 - r), by_new
        for index, vector in enumerate(by_gates):
            store(by_driven, (index, u), vector)
            store(by_inner, (index, u), vector * r if index == 2 else vector)
        store(by_state, (0, u), by_h * z)


@borrowing
def _simple(state: Any, saved: Any, driven: Any, inner: Any) -> None:
    for u in range(0, state.shape[1], LANES):
        new = tanh(load(driven, (0, u)) + load(inner, (0, u)))
        store(state, (0, u), new)
        store(saved, (0, u), new)


@borrowing
def _simple_back(by_state: Any, by_driven: Any, saved: Any) -> None:
    for u in range(0, by_state.shape[1], LANES):
        new, by_h = load(saved, (0, u)), load(by_state, (0, u))
        store(by_driven, (0, u), by_h * (1 - new * new))
        store(by_state, (0, u), 0 * by_h)


@compiled
def _real_rows(rows: np.ndarray, real: np.ndarray) -> np.ndarray:
    count = 0
    for row in range(len(real)):
        rows[count] = row
        count += real[row]
    return rows[:count]


@borrowing
def _add(target: np.ndarray, source: np.ndarray) -> None:
    for column in range(0, len(source), LANES):
        store(target, (column,), load(target, (column,)) + load(source, (column,)))


@compiled
def _packed(matrix: np.ndarray, is_transposed: bool) -> np.ndarray:
    right = gathered.of(matrix, is_transposed)
    panels = gathered.room_for(len(right[1]), len(right[2]))
    gathered.pack(panels, right)
    return panels


@c_api.op
def _recur(_: Any, given: Any) -> None:
    real, driven = c_api.matrix(given, 0, np.bool_), c_api.matrix(given, 1, np.float32)
    recurrent, bias = c_api.matrix(given, 2, np.float32), c_api.flat(given, 3, np.float32)
    initial = c_api.matrix(given, 4, np.float32)
    (batch, steps), (units, width), tokens = real.shape, recurrent.shape, len(driven)
    gates = width // units
    count = 2 if gates == _LSTM else 1  # of states
    if initial.shape != (batch, count * units):
        return c_api.refuse(given, 5)
    outputs = c_api.result(given, 0, (batch * steps, units))
    final = c_api.result(given, 1, initial.shape)
    before = c_api.result(given, 2, (tokens, units))
    memory = c_api.result(given, 3, (tokens, _SAVED * units))
    made = len(outputs) + len(final) + len(before) + len(memory)
    if made < (batch * (steps + count) + tokens * (1 + _SAVED)) * units:
        return None  # memory has run out
    copy(final, initial.reshape(-1))
    states, saved = final.reshape(batch, count, units), memory.reshape(tokens, _SAVED, units)
    by_gate = driven.reshape(tokens, gates, units)
    inner = np.empty((batch, gates, units), np.float32)
    products, panels = inner.reshape(batch, width), _packed(recurrent, np.bool_(False))
    starts, columns = gathered.table(tokens, units), gathered.table(units, np.int64(1))
    biases = gathered.repeated(bias)
    first, room = 0, np.empty(batch, np.int64)
    for step in range(steps):
        rows = _real_rows(room, real[:, step])
        for index, row in enumerate(rows):
            copy(before[(first + index) * units :][:units], states[row, 0])
        left = before, starts[first : first + len(rows)], columns
        gathered.multiply_packed(products[:, :width], biases, np.float32(1), left, panels)
        for index, row in enumerate(rows):
            operands = states[row], saved[first + index], by_gate[first + index], inner[index]
            if gates == _LSTM:
                _lstm(*operands)
            elif gates == _GRU:
                _gru(*operands)
            else:
                _simple(*operands)
        for row in range(batch):
            copy(outputs[(row * steps + step) * units :][:units], states[row, 0])
        first += len(rows)


@c_api.op
def _recur_back(_: Any, given: Any) -> None:
    real, recurrent = c_api.matrix(given, 0, np.bool_), c_api.matrix(given, 1, np.float32)
    memory, by_outputs = c_api.matrix(given, 2, np.float32), c_api.matrix(given, 3, np.float32)
    by_final = c_api.matrix(given, 4, np.float32)
    (batch, steps), (units, width), tokens = real.shape, recurrent.shape, len(memory)
    gates = width // units
    count = 2 if gates == _LSTM else 1
    by_initial = c_api.result(given, 0, by_final.shape)
    driven = c_api.result(given, 1, (tokens, width))
    own = c_api.result(given, 2, (tokens if gates == _GRU else 0, width))
    inner = own if gates == _GRU else driven
    if (tokens and not (len(driven) and len(inner))) or (batch and not len(by_initial)):
        return  # memory has run out
    copy(by_initial, by_final.reshape(-1))
    by_states = by_initial.reshape(batch, count, units)
    saved = memory.reshape(tokens, _SAVED, units)
    by_driven, by_inner = driven.reshape(tokens, gates, units), inner.reshape(tokens, gates, units)
    products, panels = np.empty((batch, units), np.float32), _packed(recurrent, np.bool_(True))
    starts, columns = gathered.table(tokens, width), gathered.table(width, np.int64(1))
    zeros = gathered.repeated(np.zeros(units, np.float32))
    first, room = tokens, np.empty(batch, np.int64)
    for step in range(steps - 1, -1, -1):
        for row in range(batch if len(by_outputs) else 0):
            _add(by_states[row, 0], by_outputs[row * steps + step])
        rows = _real_rows(room, real[:, step])
        first -= len(rows)
        for index, row in enumerate(rows):
            token = first + index
            if gates == _LSTM:
                _lstm_back(by_states[row], by_driven[token], saved[token])
            elif gates == _GRU:
                _gru_back(by_states[row], by_driven[token], by_inner[token], saved[token])
            else:
                _simple_back(by_states[row], by_driven[token], saved[token])
        left = inner, starts[first : first + len(rows)], columns
        gathered.multiply_packed(products[:, :units], zeros, np.float32(1), left, panels)
        for index, row in enumerate(rows):
            _add(by_states[row, 0], products[index])
