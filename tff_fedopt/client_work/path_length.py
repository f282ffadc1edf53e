"""The amount of local work, as FedNova, SCAFFOLD and the local corrections measure it."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.optimizers import Adaptive, Optimizer


def path_length(
    optimizer: Optimizer,
    hparams: Any,
    damping: tf.Tensor | float,
    steps: tf.Tensor,
    dtype: tf.DType,
) -> tf.Tensor:
    """`rate * |a|_1`: how far `steps` steps move a scalar whose gradient is always 1.

    Running the solver itself is right for any mix of momentum, Nesterov and a proximal term.
    """
    state = optimizer.set_hparams(optimizer.initialize(tf.TensorSpec([], dtype)), hparams)

    def step(index: tf.Tensor, state: Any, position: tf.Tensor) -> tuple[Any, ...]:
        gradient = 1 + tf.cast(damping, dtype) * position
        return index + 1, *optimizer.next(state, position, gradient)

    start = (0, state, tf.zeros([], dtype))
    return -tf.while_loop(lambda index, *_: index < steps, step, start)[2]


def advance_by_coordinate(
    optimizer: Adaptive, state: Any, damping: tf.Tensor | float, paths: Any
) -> Any:
    """One step of each weight's `(path length, m)`, with the gains of the client's real step."""
    advanced = []
    for (length, m), gain in zip(paths, optimizer.gains(state), strict=True):
        rate, beta, mu = (
            tf.cast(s, m.dtype) for s in (state["learning_rate"], state["beta_1"], damping)
        )
        m = beta * m + (1 - beta) * (1 - mu * length)
        advanced.append((length + rate * gain * m, m))
    return advanced


def is_linear(optimizer: Optimizer) -> bool:
    """Whether the optimizer's movement is a fixed weighted sum of its gradients."""

    def movement(gradients: np.ndarray) -> np.ndarray:
        state, weights = optimizer.initialize([tf.TensorSpec([2])]), [tf.zeros([2])]
        for gradient in gradients:
            state, weights = optimizer.next(state, weights, [tf.constant(gradient, tf.float32)])
        return weights[0].numpy()

    gradients = np.array([[1.0, 2.0], [3.0, 1.0], [2.0, 5.0]])
    scales = (2.0**-20, 2.0**20)  # far enough apart to meet any epsilon or clipping threshold
    small, large = (movement(gradients * scale) / scale for scale in scales)
    return bool(np.allclose(small, large, rtol=1e-5, atol=0))
