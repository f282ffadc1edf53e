"""Any `tff.aggregators` factory as a weighted mean."""

from typing import Any, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.aggregators import noise
from tff_fedopt.errors import InputError
from tff_fedopt.support import tensors
from tff_fedopt.support.tensors import local

Factory: TypeAlias = (  # noqa: UP040 (also used as a value)
    tff.aggregators.WeightedAggregationFactory | tff.aggregators.UnweightedAggregationFactory
)


def is_weighted(factory: Factory) -> bool:
    if not isinstance(factory, Factory):
        raise InputError(
            "model_aggregator must be a tff.aggregators factory, such as "
            f"tff.learning.robust_aggregator(), but is {factory!r}."
        )
    return isinstance(factory, tff.aggregators.WeightedAggregationFactory)


def create_weighted(
    factory: Factory, value_type: tff.Type, weight_type: tff.Type
) -> tff.templates.AggregationProcess:
    """An unweighted mean is rescaled so that clients of weight zero leave its divisor.

    A private one is not: its divisor must not depend on the data.
    """
    if is_weighted(factory):
        return _without_labels(factory.create(value_type, weight_type))
    inner = _without_labels(factory.create(value_type))
    count = local(lambda weight: (1.0, tf.cast(weight > 0, tf.float32)), weight_type)
    rescale = local(lambda mean, counts: tensors.scale(mean, counts[0] / counts[1]))

    @tff.federated_computation(
        *inner.next.type_signature.parameter, tff.FederatedType(weight_type, tff.CLIENTS)
    )
    def next_fn(state: Any, value: Any, weight: Any) -> Any:
        output = inner.next(state, value)
        mean = output.result
        if not noise.is_private(factory, inner):
            counts = tff.federated_sum(tff.federated_map(count, weight))
            mean = tff.federated_map(rescale, (mean, counts))
        return tff.templates.MeasuredProcessOutput(output.state, mean, output.measurements)

    return tff.templates.AggregationProcess(inner.initialize, next_fn)


def _without_labels(process: tff.templates.AggregationProcess) -> tff.templates.AggregationProcess:
    """A private state names its noise in strings that nothing reads, and that XLA cannot hold."""
    if not noise.records_events(process):
        return process
    specs = tff.types.type_to_tf_tensor_specs(process.state_type.member)

    def labelled(label: str | int) -> tff.Computation:
        def replace(spec: tf.TensorSpec, tensor: tf.Tensor) -> tf.Tensor:
            return tf.constant(label) if spec.dtype == tf.string else tensor

        return local(lambda state: tensors.each(replace, specs, state, check_types=False))

    initialize = tff.federated_computation(
        lambda: tff.federated_map(labelled(0), process.initialize())
    )

    def step(state: Any, arguments: Any) -> Any:
        output = process.next(tff.federated_map(labelled(""), state), *arguments)
        state = tff.federated_map(labelled(0), output.state)
        return tff.templates.MeasuredProcessOutput(state, output.result, output.measurements)

    types = [initialize.type_signature.result, *list(process.next.type_signature.parameter)[1:]]
    next_fn = tff.federated_computation(
        lambda given: step(given[0], list(given)[1:]), tff.StructType(types)
    )
    return tff.templates.AggregationProcess(initialize, next_fn)
