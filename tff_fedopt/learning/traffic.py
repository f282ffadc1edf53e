"""The bytes that one client receives and sends in a round."""

import tensorflow_federated as tff

from tff_fedopt.backends.plan.planner import plan_of
from tff_fedopt.backends.plan.steps import Aggregate
from tff_fedopt.client_work.process import ClientWork
from tff_fedopt.support import tensors


def bytes_down(work: ClientWork) -> int:
    """Frozen weights are left out: a client needs them only once."""
    view, states = work.solver.view, work.state_type.member.corrections
    trainable, others = view.weights_type.trainable, view.weights_type.non_trainable
    sent = [trainable] * (1 + work.solver.needs_cohort_gradient)
    sent += [others[index] for index in view.statistics]
    return _tensor_bytes(sent + [states[c.name] for c in work.solver.corrections if c.is_sent])


def bytes_up(work: ClientWork, aggregator: tff.templates.AggregationProcess) -> int:
    """The update is counted as the aggregator takes it from the client, so after compression."""
    sums = [step for step in plan_of(aggregator.next).steps if isinstance(step, Aggregate)]
    update = [slot.type for step in sums for slot in step.inputs]
    if not all(tff.types.is_shape_fully_defined(leaf.shape) for leaf in update):
        update = [work.sent_type.update]
    messages = [work.sent_type.messages[c.name] for c in work.solver.corrections if c.is_sent]
    return _tensor_bytes([*update, work.sent_type.statistics, *messages])


def _tensor_bytes(types: list[tff.Type]) -> int:
    """Single numbers, such as a client's weight, are left out."""
    leaves = tff.structure.flatten(tff.to_type(types))
    return sum(tensors.size_in_bytes(leaf) for leaf in leaves if leaf.shape)
