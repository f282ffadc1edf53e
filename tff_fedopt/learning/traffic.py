"""The bytes that one client receives and sends in a round."""

import tensorflow_federated as tff

from tff_fedopt.backends.plan.planner import plan_of
from tff_fedopt.backends.plan.steps import Aggregate
from tff_fedopt.client_work.process import ClientWork
from tff_fedopt.support import tensors


def bytes_down(work: ClientWork) -> int:
    view, corrections = work.solver.view, work.state_type.member.corrections
    gradient = [view.weights_type.trainable] if work.solver.needs_cohort_gradient else []
    return _tensor_bytes([view.weights_type, corrections, *gradient])


def bytes_up(work: ClientWork, aggregator: tff.templates.AggregationProcess) -> int:
    """The update is counted as the aggregator takes it from the client, so after compression."""
    sums = [step for step in plan_of(aggregator.next).steps if isinstance(step, Aggregate)]
    update = [slot.type for step in sums for slot in step.inputs]
    if not all(tff.types.is_shape_fully_defined(leaf.shape) for leaf in update):
        update = [work.sent_type.update]
    return _tensor_bytes([*update, work.sent_type.statistics, *work.message_types])


def _tensor_bytes(types: list[tff.Type]) -> int:
    """Single numbers, such as a client's weight, are left out."""
    leaves = tff.structure.flatten(tff.to_type(types))
    return sum(tensors.size_in_bytes(leaf) for leaf in leaves if leaf.shape)
