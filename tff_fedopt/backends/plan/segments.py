"""A plan's steps fused into the few graphs that a backend runs."""

import dataclasses
from collections.abc import Callable, Container, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.backends.plan import tracing, values
from tff_fedopt.backends.plan.planner import Plan
from tff_fedopt.backends.plan.steps import Aggregate, Slot, Step, needs_of
from tff_fedopt.graphs import sparse_rows
from tff_fedopt.graphs.randomness import Randomness
from tff_fedopt.graphs.scope import Scope, Value


@dataclasses.dataclass(frozen=True)
class Traced:
    """`feeds` are a key, (call, client's position, entropy), and then the inputs' placeholders."""

    graph: tf.Graph
    feeds: list[tf.Tensor]
    fetches: list[tf.Tensor]
    sequences: dict[int, Any]
    sparse: list[int]
    """The outputs that are only some rows. Their indices are the last fetches."""


@dataclasses.dataclass(frozen=True)
class Segment:
    inputs: list[Slot]
    outputs: list[Slot]
    body: Callable[[Scope, list[Value]], Sequence[Value]]

    def trace(
        self, fed_sequence: Callable[[int], Any], may_be_sparse: Container[Slot] = ()
    ) -> Traced:
        """`fed_sequence(index)` makes a `GraphSequence` with `placeholders` for that input."""
        with tf.Graph().as_default() as graph:
            feeds = [values.placeholder(tf.TensorSpec([3], tf.int64))]
            call, position, entropy = tf.unstack(feeds[0])
            randomness = Randomness(tf.stack([call, call]), entropy, position, keeps_streams=True)
            scope = Scope(randomness.in_iteration(position))
            arguments, sequences = [], {}
            for index, slot in enumerate(self.inputs):
                if slot.is_sequence:
                    sequences[index] = fed_sequence(index)
                arguments.append(
                    sequences.get(index) or values.placeholder(values.tensor_spec(slot.type))
                )
                feeds += arguments[-1].placeholders if slot.is_sequence else arguments[-1:]
            made, indices = list(self.body(scope, arguments)), {}
            for index, slot in enumerate(self.outputs):
                if slot in may_be_sparse and (sparse := sparse_rows.of(made[index])):
                    indices[index], made[index] = sparse
            fetches = [
                values.to_bytes(tensor) if slot.is_sequence else tf.identity(tensor)
                for slot, tensor in zip(self.outputs, scope.sealed(made), strict=True)
            ]
        return Traced(graph, feeds, [*fetches, *indices.values()], sequences, list(indices))


@dataclasses.dataclass(frozen=True)
class Stage:
    """The server's segment, then one pass over the cohort.

    Attributes:
      terms: the clients' values that are simply added up.
      pieces: those that are only joined, end to end.
      accumulate: for the other aggregates, from their totals and a client's values to new totals.
      initial: the sums of `terms`, the joined `pieces` and those totals, before the first client.
      totals: the same, after the last.
      kept: the clients' outputs that outlive the pass.
    """

    server: Segment
    client: Segment
    terms: list[Slot]
    pieces: list[Slot]
    accumulate: Segment
    initial: list[Slot]
    totals: list[Slot]
    kept: list[Slot]

    @property
    def items(self) -> list[Slot]:
        """The inputs of `accumulate` other than the totals."""
        return self.accumulate.inputs[len(self.accumulate.outputs) :]

    @property
    def cohort_inputs(self) -> list[Slot]:
        """All that the pass over the cohort reads, and does not make."""
        used = dict.fromkeys(self.client.inputs + self.terms + self.items)
        return [slot for slot in used if slot not in self.client.outputs]


def stages_of(plan: Plan) -> list[Stage]:
    """The fewest passes over the cohort."""
    groups: list[tuple[list[Step], list[Step], list[Any]]] = []
    ready_at: dict[Slot, int] = {}
    for step in plan.steps:
        index = max((ready_at.get(slot, 0) for slot in step.needs()), default=0)
        groups.extend(([], [], []) for _ in range(index + 1 - len(groups)))
        is_aggregate = isinstance(step, Aggregate)
        groups[index][2 if is_aggregate else step.outputs[0].at_clients].append(step)
        ready_at.update(dict.fromkeys(step.outputs, index + is_aggregate))
    stages: list[Stage] = []
    needed = set(plan.results)
    for server, client, aggregates in reversed(groups):
        kept = [slot for step in client for slot in step.outputs if slot in needed]
        needed.update(needs_of(aggregates))
        client_segment = _fused(client, needed)
        needed.update(client_segment.inputs)
        kinds = {step: _operation_of(step) for step in aggregates}
        sums, joins, others = (
            [step for step in aggregates if kinds[step] == kind] for kind in ("sum", "join", None)
        )
        stage = Stage(
            server=_fused(server, needed),
            client=client_segment,
            terms=[slot for step in sums for slot in step.inputs],
            pieces=[slot for step in joins for slot in step.inputs],
            accumulate=_accumulating(others),
            initial=[slot for step in sums + joins + others for slot in step.initial],
            totals=[slot for step in sums + joins + others for slot in step.outputs],
            kept=kept,
        )
        needed.update(stage.server.inputs)
        stages.insert(0, stage)
    return stages


def _operation_of(step: Aggregate) -> str | None:
    """Whether each total only has a value of its one shape added, or rows put after it."""
    types = [slot.type for slot in step.outputs]
    if types != [slot.type for slot in step.inputs] or step.captures():
        return None
    if any(slot.is_sequence for slot in step.inputs):
        return None
    segment = _accumulating([step])
    traced = segment.trace(lambda _: None)
    feed_of = dict(zip(segment.inputs, traced.feeds[1:], strict=True))
    ops = [fetch.op.inputs[0].op for fetch in traced.fetches]
    for op, *pair in zip(ops, step.outputs, step.inputs, strict=True):
        if [tensor.name for tensor in op.inputs[:2]] != [feed_of[slot].name for slot in pair]:
            return None
    if all(op.type == "AddV2" and op.outputs[0].shape.is_fully_defined() for op in ops):
        return "sum"
    joins = [op for op in ops if op.type == "ConcatV2" and len(op.inputs) == 3]
    return "join" if [tf.get_static_value(op.inputs[2]) for op in joins] == [0] * len(ops) else None


def _fused(steps: Sequence[Step], needed: set[Slot]) -> Segment:
    inputs = needs_of(steps)
    outputs = [slot for step in steps for slot in step.outputs if slot in needed]

    def body(scope: Scope, arguments: list[Value]) -> list[Value]:
        known = tracing.trace(scope, steps, dict(zip(inputs, arguments, strict=True)))
        return [known[slot] for slot in outputs]

    return Segment(inputs, outputs, body)


def _accumulating(aggregates: Sequence[Aggregate]) -> Segment:
    totals = [slot for step in aggregates for slot in step.outputs]
    items = dict.fromkeys(slot for step in aggregates for slot in (*step.inputs, *step.captures()))

    def body(scope: Scope, arguments: list[Value]) -> list[Value]:
        known, results = dict(zip([*totals, *items], arguments, strict=True)), []
        for step in aggregates:
            carry, element = [known[s] for s in step.outputs], [known[s] for s in step.inputs]
            results += tracing.trace_body(scope, step, known, carry, element)
        return results

    return Segment([*totals, *items], totals, body)
