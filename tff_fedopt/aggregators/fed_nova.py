"""FedNova (Wang et al., 2020)."""

import dataclasses
from collections import OrderedDict
from typing import Any

import tensorflow_federated as tff

from tff_fedopt import tensors
from tff_fedopt.aggregators.weighted import Factory, create_weighted


@dataclasses.dataclass(frozen=True)
class FedNovaFactory(tff.aggregators.WeightedAggregationFactory):
    """`tau_eff * mean(d_i / a_i)`, where `tau_eff = mean(a_i)` and both means are weighted.

    The weight is `<weight, normaliser>`, which TFF's factories refuse, so this one goes
    outermost. `inner` takes the mean of the normalised updates.
    """

    inner: Factory = dataclasses.field(default_factory=tff.aggregators.MeanFactory)

    def create(self, value_type: tff.Type, weight_type: tff.Type) -> Any:
        inner = create_weighted(self.inner, value_type, weight_type[0])
        divide = tff.tensorflow.computation(lambda value, by: tensors.divide(value, by))
        scale = tff.tensorflow.computation(lambda value, by: tensors.scale(value, by))

        @tff.federated_computation(
            inner.state_type,
            tff.FederatedType(value_type, tff.CLIENTS),
            tff.FederatedType(weight_type, tff.CLIENTS),
        )
        def next_fn(state: Any, value: Any, weights: Any) -> Any:
            weight, normaliser = weights[0], weights[1]
            output = inner.next(state, tff.federated_map(divide, (value, normaliser)), weight)
            weighted = tff.federated_sum(tff.federated_map(scale, (normaliser, weight)))
            tau_eff = tff.federated_map(divide, (weighted, tff.federated_sum(weight)))
            return tff.templates.MeasuredProcessOutput(
                output.state,
                tff.federated_map(scale, (output.result, tau_eff)),
                tff.federated_zip(OrderedDict(effective_steps=tau_eff, inner=output.measurements)),
            )

        return tff.templates.AggregationProcess(inner.initialize, next_fn)
