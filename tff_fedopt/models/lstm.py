"""Keras's LSTM, computed on the tokens that are not padding."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import layers


def _stored(buffer: tf.Tensor, step: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(buffer, tf.reshape(step, [1, 1]), value[None])


def run(layer: layers.LSTM, inputs: tf.Tensor, indices: tf.Tensor, grid: tf.Tensor) -> tf.Tensor:
    """The output for each of `inputs`, whose `indices` are (step, row) in a `grid` of that shape.

    Each row must be filled from step 0 without gaps. Keras adds up the recurrent kernel's gradient
    step by step; here it is one product over all tokens.
    """
    kernel, recurrent, bias = map(tf.convert_to_tensor, layer.weights)
    units, steps, rows = layer.units, grid[0], grid[1]

    def spread(packed: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(indices, packed, [steps, rows, packed.shape[1]])

    def cell(gates: tf.Tensor) -> list[tf.Tensor]:
        i, f, g, o = tf.split(gates, 4, axis=1)
        return [tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)]

    @tf.custom_gradient
    def recur(driven: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def forward(t: tf.Tensor, h: tf.Tensor, c: tf.Tensor, gates: Any, hs: Any, cs: Any) -> Any:
            now = tf.gather(gates, t) + (h * tf.gather(real, t)) @ matrix
            i, f, g, o = cell(now)
            c = f * c + i * g
            h = o * tf.tanh(c)
            return t + 1, h, c, _stored(gates, t, now), _stored(hs, t + 1, h), _stored(cs, t + 1, c)

        real = spread(tf.ones_like(driven[:, :1]))  # a backend can skip a product's zero rows
        rest, history = tf.zeros([rows, units]), tf.zeros([steps + 1, rows, units])
        start = 0, rest, rest, spread(driven), history, history
        *_, gates, hs, cs = tf.while_loop(lambda t, *_: t < steps, forward, start)

        def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_hs = spread(tf.convert_to_tensor(d_outputs))
            transposed = tf.transpose(matrix)  # once: a transposing product is 3x slower

            def backward(t: tf.Tensor, dh: tf.Tensor, dc: tf.Tensor, d_gates: tf.Tensor) -> Any:
                i, f, g, o = cell(tf.gather(gates, t))
                squashed = tf.tanh(tf.gather(cs, t + 1))
                dh += tf.gather(d_hs, t)
                dc += tf.raw_ops.TanhGrad(y=squashed, dy=dh * o)
                parts = [
                    tf.raw_ops.SigmoidGrad(y=i, dy=dc * g),
                    tf.raw_ops.SigmoidGrad(y=f, dy=dc * tf.gather(cs, t)),
                    tf.raw_ops.TanhGrad(y=g, dy=dc * i),
                    tf.raw_ops.SigmoidGrad(y=o, dy=dh * squashed),
                ]
                now = tf.concat(parts, axis=1)
                return t - 1, now @ transposed, dc * f, _stored(d_gates, t, now)

            start = steps - 1, rest, rest, tf.zeros_like(gates)
            d_driven = tf.gather_nd(
                tf.while_loop(lambda t, *_: t >= 0, backward, start)[3], indices
            )
            return d_driven, tf.matmul(tf.gather_nd(hs, indices), d_driven, transpose_a=True)

        return tf.gather_nd(hs, indices + tf.constant([1, 0], indices.dtype)), gradient

    return recur(tf.nn.bias_add(inputs @ kernel, bias), recurrent)
