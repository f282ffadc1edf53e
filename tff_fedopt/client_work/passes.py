"""Passes over one client's batches."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.client_work.weighting import Weighting
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.model_view.view import ModelView
from tff_fedopt.support import tensors


def over_batches(
    given_type: tff.Type,
    batch_type: tff.Type,
    start: Callable[[Any], Any],
    step: Callable[[Any, Any], Any],
    finish: Callable[[Any, Any], Any],
) -> tff.Computation:
    """`(given, batches) -> finish(given, carry)`, where `start` and `step` make the carry.

    The loop is TFF's own `sequence_reduce`, so each backend is free to run it in its own way.
    """
    start_fn = tff.tensorflow.computation(start, given_type)
    carry_type = start_fn.type_signature.result
    step_fn = tff.tensorflow.computation(step, carry_type, batch_type)
    finish_fn = tff.tensorflow.computation(finish, given_type, carry_type)

    @tff.federated_computation(given_type, tff.SequenceType(batch_type))
    def run(given: Any, batches: Any) -> Any:
        return finish_fn(given, tff.sequence_reduce(batches, start_fn(given), step_fn))

    return run


def build_weigh(view: ModelView, weighting: Weighting) -> tff.Computation:
    """`batches -> the client's weight`."""
    weigh = over_batches(
        tff.TensorType(np.float64),
        view.batch_type,
        lambda zero: zero,
        lambda total, batch: total + weighting.of_batch(batch),
        lambda _, total: weighting.of_client(total),
    )
    zero = tff.tensorflow.computation(lambda: tf.zeros([], tf.float64))
    return tff.federated_computation(
        lambda batches: weigh(zero(), batches), tff.SequenceType(view.batch_type)
    )


def build_full_gradient(view: ModelView, weighting: Weighting) -> tff.Computation:
    """`((weights, seed), batches) -> (the gradient of the loss over all batches, their weight)`."""

    def start(given: Any) -> Any:
        weights, seed = given
        return (
            weights,
            fold_in(seed, -1),
            tensors.zeros(view.specs.trainable),
            tf.zeros([], tf.float64),
        )

    def step(carry: Any, batch: Any) -> Any:
        weights, seed, total, count = carry
        gradients = view.run(
            weights, view.initial_metric_state(), batch, seed, training=True
        ).gradients
        size = weighting.of_batch(batch)
        weighted = tensors.scale([tf.convert_to_tensor(g) for g in gradients], size)
        return weights, fold_in(seed, 0), tensors.each(tf.add, total, weighted), count + size

    given_type = tff.to_type((view.weights_type, tff.TensorType(np.int64, [2])))
    return over_batches(
        given_type, view.batch_type, start, step, lambda _, c: (tensors.divide(*c[2:]), c[3])
    )
