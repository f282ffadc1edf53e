"""The coordinate-wise trimmed mean and median."""

import dataclasses
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.errors import InputError
from tff_fedopt.support.tensors import each, local


@dataclasses.dataclass(frozen=True)
class TrimmedMeanFactory(tff.aggregators.WeightedAggregationFactory):
    """For each coordinate, the plain mean of what is left without the extremes.

    Clients count alike, but those of weight zero not at all. The server holds the whole cohort's
    updates at once.

    Yin et al., 2018: https://arxiv.org/abs/1803.01498

    Args:
      fraction: of the clients, rounded down, to drop at each end. One half gives the median.

    Example:
      >>> median = tff_fedopt.aggregators.TrimmedMeanFactory(0.5)
    """

    fraction: float = 0.1

    def create(self, value_type: tff.Type, weight_type: tff.Type) -> Any:
        if not 0 <= self.fraction <= 0.5:
            raise InputError(f"The fraction to trim must be 0 to 0.5, but is {self.fraction}.")
        specs = tff.types.type_to_tf_tensor_specs(value_type)
        rows = tff.types.tensorflow_to_type(
            each(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs)
        )
        as_row = local(lambda v, w: each(lambda t: t[None][: tf.cast(w > 0, tf.int32)], v))
        no_rows = local(lambda: each(lambda s: tf.zeros([0, *s.shape], s.dtype), specs))
        join = local(lambda a, b: each(lambda *pair: tf.concat(pair, 0), a, b), rows, rows)
        trim = local(lambda gathered: each(self._trimmed, gathered), rows)
        initialize = tff.federated_computation(lambda: tff.federated_value((), tff.SERVER))

        @tff.federated_computation(
            initialize.type_signature.result,
            tff.FederatedType(value_type, tff.CLIENTS),
            tff.FederatedType(weight_type, tff.CLIENTS),
        )
        def next_fn(state: Any, value: Any, weight: Any) -> Any:
            own = tff.federated_map(as_row, (value, weight))
            result = tff.federated_aggregate(own, no_rows(), join, join, trim)
            return tff.templates.MeasuredProcessOutput(state, result, measurements=state)

        return tff.templates.AggregationProcess(initialize, next_fn)

    def _trimmed(self, rows: tf.Tensor) -> tf.Tensor:
        count = tf.shape(rows)[0]
        share = tf.cast(count, tf.float64) * self.fraction + 1e-9  # 0.29 * 100 is below 29
        cut = tf.minimum(tf.cast(share, tf.int32), tf.maximum(count - 1, 0) // 2)
        kept = tf.sort(rows, axis=0)[cut : count - cut]
        mean = tf.reduce_sum(kept, 0) / tf.cast(tf.maximum(count - 2 * cut, 1), rows.dtype)
        return tf.ensure_shape(mean, rows.shape[1:])
