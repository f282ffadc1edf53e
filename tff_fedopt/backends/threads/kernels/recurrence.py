"""A recurrent layer over whole sequences, and its gradients, with no arithmetic on masked steps.

Only the recurrent product is left in the loop. The real steps lie packed, in the order of time, so
the inputs' product and the weights' gradients are one product each.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels import cells, gathered
from tff_fedopt.backends.threads.kernels.cells import GRU, LSTM, SAVED
from tff_fedopt.backends.threads.kernels.contractions import contract
from tff_fedopt.backends.threads.kernels.lanes import copy, load, store
from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.internals.numba_helpers import borrowing, helper
from tff_fedopt.support.tensors import Tensors


@dataclasses.dataclass(frozen=True)
class Recurrence:
    constants_are: Sequence[str]
    """Of `real`, the mask of steps; `kept`, the inputs' dropout; and `recalled`, the state's.

    A dropout is of shape [batch, copies, size], with one copy for all gates or one for each.
    """
    backwards: bool
    every_step: bool
    zero_when_masked: bool
    is_relu: bool = False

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
        inputs = tf.gather(tf.reshape(x, [-1, 1, x.shape[2]]), places) * kept
        kernel = tf.reshape(kernel, [x.shape[2], inputs.shape[1], -1])
        driven = tf.reshape(contract("nci", "icg", "ncg", inputs, kernel), [-1, recurrent.shape[1]])
        recalled = given["recalled"] if "recalled" in given else tf.ones([batch, 1, units])
        copies, biases = recalled.shape[1], tf.reshape(bias, [-1, recurrent.shape[1]])
        recalled = tf.reshape(recalled, [-1, copies * units])
        outputs, final, before, saved = _recur(
            real,
            tf.nn.bias_add(driven, biases[0]),
            recurrent,
            biases[1] if recurrent.shape[1] == GRU * units else tf.zeros_like(bias),
            tf.concat(initial, 1),
            recalled,
            tf.constant([self.is_relu]),
            c_api.reason("The shapes in a recurrent layer do not fit."),
            results=[[None, n * units] for n in (1, count, copies, SAVED)],
        )
        # Until its first real step a sequence gives zeros, whatever its state.
        shown = tf.cast(real, tf.float32)
        shown = shown if self.zero_when_masked else tf.minimum(tf.cumsum(shown, 1), 1)
        states, outputs = tf.split(final, count, 1), tf.reshape(outputs, [batch, steps, units])
        output = self._shown(outputs if self.every_step else states[0], shown)
        memory = [real, recurrent, before, saved, shown, inputs, kernel, places, kept, recalled]
        return [output, *states], memory

    def _shown(self, output: tf.Tensor, shown: tf.Tensor) -> tf.Tensor:
        if "real" not in self.constants_are:
            return output
        return output * (shown[:, :, None] if self.every_step else shown[:, -1:])

    def backward(self, memory: Tensors, upstream: Tensors) -> Tensors:
        real, recurrent, before, saved, shown, inputs, kernel, places, kept, recalled = memory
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
            recalled,
            tf.constant([self.is_relu]),
            results=[[None, len(by_states) * units], [None, width], [None, width]],
        )
        by_bias = tf.raw_ops.BiasAddGrad(out_backprop=by_driven)
        if width == GRU * units:
            by_bias = tf.stack([by_bias, tf.raw_ops.BiasAddGrad(out_backprop=by_inner)])
        else:
            by_inner = by_driven
        by_driven = tf.reshape(by_driven, [-1, *kernel.shape[1:]])
        by_inputs = tf.reduce_sum(contract("ncg", "icg", "nci", by_driven, kernel) * kept, 1)
        by_x = tf.math.unsorted_segment_sum(by_inputs, places, batch * steps)
        copies = before.shape[1] // units
        before, by_inner = (
            tf.reshape(t, [-1, copies, t.shape[1] // copies]) for t in (before, by_inner)
        )
        return [
            tf.reshape(by_x, [batch, steps, kernel.shape[0]]),
            *tf.split(by_initial, len(by_states), 1),
            tf.reshape(contract("nci", "ncg", "icg", inputs, by_driven), [-1, width]),
            tf.reshape(contract("ncu", "ncg", "ucg", before, by_inner), [units, width]),
            by_bias,
        ]


@helper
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


@borrowing
def _scale(target: np.ndarray, source: np.ndarray, factors: np.ndarray) -> None:
    for column in range(0, len(source), LANES):
        store(target, (column,), load(source, (column,)) * load(factors, (column,)))


@helper
def _packed(matrix: np.ndarray, copies: int, is_transposed: bool) -> list[np.ndarray]:
    """The columns that each copy of the state meets."""
    data, rows, columns = gathered.of(matrix, np.bool_(False))
    span, found = matrix.shape[1] // copies, []
    for start in range(0, matrix.shape[1], span):
        own = columns[start : start + span]
        down, across = (own, rows) if is_transposed else (rows, own)
        found.append(gathered.room_for(len(down), len(across)))
        gathered.pack(found[-1], (data, down, across))
    return found


@c_api.op
def _recur(_: Any, given: Any) -> None:
    real, driven = c_api.matrix(given, 0, np.bool_), c_api.matrix(given, 1, np.float32)
    recurrent, bias = c_api.matrix(given, 2, np.float32), c_api.flat(given, 3, np.float32)
    initial, recalled = c_api.matrix(given, 4, np.float32), c_api.matrix(given, 5, np.float32)
    is_relu = c_api.flat(given, 6, np.bool_)[0]
    (batch, steps), (units, width), tokens = real.shape, recurrent.shape, len(driven)
    gates, copies = width // units, recalled.shape[1] // units
    count = 2 if gates == LSTM else 1  # of states
    if initial.shape != (batch, count * units) or len(recalled) != batch:
        return c_api.refuse(given, 7)
    outputs = c_api.result(given, 0, (batch * steps, units))
    final = c_api.result(given, 1, initial.shape)
    before = c_api.result(given, 2, (tokens, copies * units))
    memory = c_api.result(given, 3, (tokens, SAVED * units))
    made = len(outputs) + len(final) + len(before) + len(memory)
    if made < (batch * (steps + count) + tokens * (copies + SAVED)) * units:
        return None  # memory has run out
    copy(final, initial.reshape(-1))
    states, saved = final.reshape(batch, count, units), memory.reshape(tokens, SAVED, units)
    by_gate = driven.reshape(tokens, gates, units)
    inner = np.empty((batch, gates, units), np.float32)
    products, panels = inner.reshape(batch, width), _packed(recurrent, copies, np.bool_(False))
    starts, columns = gathered.table(tokens, copies * units), gathered.table(units, np.int64(1))
    biases, span = gathered.repeated(bias), width // copies
    first, room = 0, np.empty(batch, np.int64)
    for step in range(steps):
        rows = _real_rows(room, real[:, step])
        for part in range(copies):
            seen, own = before[part * units :], slice(part * span, (part + 1) * span)
            for index, row in enumerate(rows):
                target = seen[starts[first + index] :][:units]
                _scale(target, states[row, 0], recalled[row, part * units :])
            left = seen, starts[first : first + len(rows)], columns
            gathered.multiply_packed(
                products[:, own], biases[:, own], np.float32(1), left, panels[part]
            )
        for index, row in enumerate(rows):
            token = first + index
            cells.step(states[row], saved[token], by_gate[token], inner[index], is_relu)
        for row in range(batch):
            copy(outputs[(row * steps + step) * units :][:units], states[row, 0])
        first += len(rows)


@c_api.op
def _recur_back(_: Any, given: Any) -> None:
    real, recurrent = c_api.matrix(given, 0, np.bool_), c_api.matrix(given, 1, np.float32)
    memory, by_outputs = c_api.matrix(given, 2, np.float32), c_api.matrix(given, 3, np.float32)
    by_final, recalled = c_api.matrix(given, 4, np.float32), c_api.matrix(given, 5, np.float32)
    is_relu = c_api.flat(given, 6, np.bool_)[0]
    (batch, steps), (units, width), tokens = real.shape, recurrent.shape, len(memory)
    gates, copies = width // units, recalled.shape[1] // units
    count = 2 if gates == LSTM else 1
    by_initial = c_api.result(given, 0, by_final.shape)
    driven = c_api.result(given, 1, (tokens, width))
    own = c_api.result(given, 2, (tokens if gates == GRU else 0, width))
    inner = own if gates == GRU else driven
    if (tokens and not (len(driven) and len(inner))) or (batch and not len(by_initial)):
        return  # memory has run out
    copy(by_initial, by_final.reshape(-1))
    by_states = by_initial.reshape(batch, count, units)
    saved = memory.reshape(tokens, SAVED, units)
    by_driven, by_inner = driven.reshape(tokens, gates, units), inner.reshape(tokens, gates, units)
    products = np.empty((batch, units), np.float32)
    panels = _packed(recurrent, copies, np.bool_(True))
    starts, columns = gathered.table(tokens, width), gathered.table(width // copies, np.int64(1))
    zeros = gathered.repeated(np.zeros(units, np.float32))
    first, room = tokens, np.empty(batch, np.int64)
    for step in range(steps - 1, -1, -1):
        for row in range(batch if len(by_outputs) else 0):
            _add(by_states[row, 0], by_outputs[row * steps + step])
        rows = _real_rows(room, real[:, step])
        first -= len(rows)
        for index, row in enumerate(rows):
            token = first + index
            cells.step_back(
                by_states[row], by_driven[token], by_inner[token], saved[token], is_relu
            )
        for part in range(copies):
            left = inner[part * len(columns) :], starts[first : first + len(rows)], columns
            gathered.multiply_packed(products[:, :units], zeros, np.float32(1), left, panels[part])
            for index, row in enumerate(rows):
                _scale(products[index], products[index], recalled[row, part * units :])
                _add(by_states[row, 0], products[index])
