"""What can be told of an aggregator's privacy without running it."""

import inspect
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

_FACTORIES = (
    tff.aggregators.WeightedAggregationFactory,
    tff.aggregators.UnweightedAggregationFactory,
)
_CLOCK = tf.compat.v1.NodeDef(op="Timestamp").SerializeToString()


def is_private(factory: Any, process: tff.templates.AggregationProcess) -> bool:
    """Whether differential privacy is at work anywhere inside, however it is wrapped.

    A factory that adds noise of its own says so with `is_private = True`.
    """
    return records_events(process) or holds_private(factory)


def records_events(process: tff.templates.AggregationProcess) -> bool:
    """As TFF's private factory does, in its state."""
    return tff.types.contains(
        process.state_type,
        lambda t: isinstance(t, tff.StructType) and "dp_event" in tff.structure.name_list(t),
    )


def holds_private(factory: Any) -> bool:
    if isinstance(factory, tff.aggregators.DifferentiallyPrivateFactory):
        return True
    # TFF's wrappers keep the inner factory as an attribute, or in a closure.
    held = *vars(factory).values(), *inspect.getclosurevars(factory.create).nonlocals.values()
    inner = [part for part in held if isinstance(part, _FACTORIES)]
    return getattr(factory, "is_private", False) or any(map(holds_private, inner))


def reads_the_clock(process: tff.templates.AggregationProcess) -> bool:
    protos = map(tff.framework.serialize_computation, (process.initialize, process.next))
    return any(_CLOCK in proto.SerializeToString() for proto in protos)
