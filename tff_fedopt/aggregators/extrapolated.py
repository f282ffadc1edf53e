"""FedExP."""

import dataclasses
from collections import OrderedDict
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.aggregators import noise
from tff_fedopt.aggregators.weighted import Factory, create_weighted
from tff_fedopt.errors import InputError
from tff_fedopt.support import checks, tensors
from tff_fedopt.support.tensors import local


@dataclasses.dataclass(frozen=True)
class FedExPFactory(tff.aggregators.WeightedAggregationFactory):
    """`g` times `max(1, mean(|d_i|^2) / (2 (|g|^2 + n epsilon)))`, for `n` updates `d_i`.

    So the server goes further when clients disagree.

    Jhunjhunwala et al., 2023: https://arxiv.org/abs/2301.09604

    Args:
      epsilon: bounds the factor when `g` is small.
      inner: takes the mean `g`; by default the weighted mean.

    Example:
      >>> mean = tff_fedopt.aggregators.FedExPFactory(epsilon=1e-3)
    """

    epsilon: float = 1e-3
    inner: Factory = dataclasses.field(default_factory=tff.aggregators.MeanFactory)

    def create(self, value_type: tff.Type, weight_type: tff.Type) -> Any:
        checks.positive(fedexp_epsilon=self.epsilon)
        inner = create_weighted(self.inner, value_type, weight_type)
        if noise.is_private(self.inner, inner):
            raise InputError("FedExP's norms of the updates would bypass the noise.")

        def terms(update: Any, weight: tf.Tensor) -> Any:
            weight = tf.cast(weight, tf.float64)
            return weight * tensors.squared_norm(update), weight, tf.sign(weight)

        def extrapolate(mean: Any, sums: Any, inner_measurements: Any) -> Any:
            squares, weight, count = sums
            spread = tf.math.divide_no_nan(squares, weight)
            divisor = 2 * (tensors.squared_norm(mean) + count * self.epsilon)
            factor = tf.maximum(tf.math.divide_no_nan(spread, divisor), 1)
            return tensors.scale(mean, factor), OrderedDict(factor=factor, inner=inner_measurements)

        @tff.federated_computation(*inner.next.type_signature.parameter)
        def next_fn(state: Any, value: Any, weight: Any) -> Any:
            output = inner.next(state, value, weight)
            sums = tff.federated_sum(tff.federated_map(local(terms), (value, weight)))
            given = output.result, sums, output.measurements
            result = tff.federated_map(local(extrapolate), given)
            return tff.templates.MeasuredProcessOutput(output.state, *result)

        return tff.templates.AggregationProcess(inner.initialize, next_fn)
