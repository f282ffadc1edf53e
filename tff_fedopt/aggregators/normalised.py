"""Means of updates that are first divided by how much local work went into them."""

import dataclasses
from collections import OrderedDict
from typing import Any, ClassVar

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.aggregators.weighted import Factory, create_weighted
from tff_fedopt.support import tensors
from tff_fedopt.support.tensors import local


@dataclasses.dataclass(frozen=True)
class NormalisingFactory(tff.aggregators.WeightedAggregationFactory):
    """`restore(mean(d_i / a_i), mean(summand(a_i)))`, where both means are weighted.

    The weight is `<weight, a_i>`, which TFF's factories refuse, so this one goes outermost.
    `inner` takes the mean of the normalised updates.
    """

    inner: Factory = dataclasses.field(default_factory=tff.aggregators.MeanFactory)
    per_coordinate: ClassVar[bool] = True
    """Whether `a_i` has an entry for each weight, which an adaptive client optimizer needs."""

    def summand(self, normaliser: Any) -> Any:
        return ()

    def restore(self, mean: Any, mean_summand: Any) -> Any:
        return mean

    def measure(self, mean_summand: Any) -> dict[str, Any]:
        return {}

    def create(self, value_type: tff.Type, weight_type: tff.Type) -> Any:
        inner = create_weighted(self.inner, value_type, weight_type[0])

        def normalise(value: Any, weight: tf.Tensor, normaliser: Any) -> Any:
            divisors = normaliser if self.per_coordinate else [normaliser] * len(value)
            summand = tensors.scale(self.summand(normaliser), weight)
            return tensors.each(tensors.divide, value, divisors), (summand, weight)

        def conclude(mean: Any, sums: Any, inner_measurements: Any) -> Any:
            summand = tensors.divide(*sums)
            return self.restore(mean, summand), OrderedDict(
                self.measure(summand), inner=inner_measurements
            )

        @tff.federated_computation(
            inner.state_type,
            tff.FederatedType(value_type, tff.CLIENTS),
            tff.FederatedType(weight_type, tff.CLIENTS),
        )
        def next_fn(state: Any, value: Any, weights: Any) -> Any:
            normalised, summands = tff.federated_map(
                local(normalise), (value, weights[0], weights[1])
            )
            output = inner.next(state, normalised, weights[0])
            sums = output.result, tff.federated_sum(summands), output.measurements
            return tff.templates.MeasuredProcessOutput(
                output.state, *tff.federated_map(local(conclude), sums)
            )

        return tff.templates.AggregationProcess(inner.initialize, next_fn)


class FedNovaFactory(NormalisingFactory):
    """FedNova: `mean(a_i) * mean(d_i / a_i)`, with `a_i` a number.

    Wang et al., 2020: https://arxiv.org/abs/2007.07481

    Args:
      inner: takes the mean of the normalised updates; by default the weighted mean.

    Example:
      >>> mean = tff_fedopt.aggregators.FedNovaFactory(tff_fedopt.aggregators.robust())
    """

    per_coordinate = False

    def summand(self, normaliser: Any) -> Any:
        return normaliser

    def restore(self, mean: Any, mean_summand: Any) -> Any:
        return tensors.scale(mean, mean_summand)

    def measure(self, mean_summand: Any) -> dict[str, Any]:
        return {"effective_steps": mean_summand}


class LocalCorrectionFactory(NormalisingFactory):
    """Local correction: `mean(d_i / N_i)`, coordinate by coordinate.

    Wang et al., 2021: https://arxiv.org/abs/2106.02305

    Args:
      inner: takes the mean of the normalised updates; by default the weighted mean.

    Example:
      >>> mean = tff_fedopt.aggregators.LocalCorrectionFactory(tff_fedopt.aggregators.robust())
    """


class JointCorrectionFactory(NormalisingFactory):
    """Joint correction: `mean(d_i / N_i) / mean(1 / N_i)`.

    Wang et al., 2021: https://arxiv.org/abs/2106.02305

    Args:
      inner: takes the mean of the normalised updates; by default the weighted mean.

    Example:
      >>> mean = tff_fedopt.aggregators.JointCorrectionFactory(tff_fedopt.aggregators.robust())
    """

    def summand(self, normaliser: Any) -> Any:
        return tensors.each(tf.math.reciprocal_no_nan, normaliser)

    def restore(self, mean: Any, mean_summand: Any) -> Any:
        return tensors.each(tensors.divide, mean, mean_summand)
