"""A plan's steps fused into the few graphs that a backend runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs.randomness import Randomness
from tff_fedopt.graphs.scope import Scope, Value
from tff_fedopt.runtime import tracing, values
from tff_fedopt.runtime.plan import Plan
from tff_fedopt.runtime.steps import Aggregate, Slot, Step, needs_of


@dataclasses.dataclass(frozen=True)
class Traced:
    """`feeds` are a key, (call, client's position, entropy), and then the inputs' placeholders."""

    graph: tf.Graph
    feeds: list[tf.Tensor]
    fetches: list[tf.Tensor]
    sequences: dict[int, Any]


@dataclasses.dataclass(frozen=True)
class Segment:
    inputs: list[Slot]
    outputs: list[Slot]
    body: Callable[[Scope, list[Value]], Sequence[Value]]

    def trace(self, fed_sequence: Callable[[int], Any]) -> Traced:
        """`fed_sequence(index)` makes a `GraphSequence` with `placeholders` for that input."""
        with tf.Graph().as_default() as graph:
            feeds = [values.placeholder(tf.TensorSpec([3], tf.int64))]
            call, position, entropy = tf.unstack(feeds[0])
            scope = Scope(
                Randomness(tf.stack([call, call]), entropy, position).in_iteration(position)
            )
            arguments, sequences = [], {}
            for index, slot in enumerate(self.inputs):
                if slot.is_sequence:
                    sequences[index] = fed_sequence(index)
                arguments.append(
                    sequences.get(index) or values.placeholder(values.tensor_spec(slot.type))
                )
                feeds += arguments[-1].placeholders if slot.is_sequence else arguments[-1:]
            fetches = [
                values.to_bytes(tensor) if slot.is_sequence else tf.identity(tensor)
                for slot, tensor in zip(
                    self.outputs, scope.sealed(self.body(scope, arguments)), strict=True
                )
            ]
        return Traced(graph, feeds, fetches, sequences)


@dataclasses.dataclass(frozen=True)
class Stage:
    """The server's segment, then one pass over the cohort.

    Attributes:
      accumulate: from the running totals and one client's values to the new totals.
      initial: the totals before the first client.
      kept: the clients' outputs that outlive the pass.
    """

    server: Segment
    client: Segment
    accumulate: Segment
    initial: list[Slot]
    kept: list[Slot]

    @property
    def items(self) -> list[Slot]:
        """The inputs of `accumulate` other than the totals."""
        return self.accumulate.inputs[len(self.initial) :]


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
        initial = [slot for step in aggregates for slot in step.initial]
        stages.insert(
            0,
            Stage(_fused(server, needed), client_segment, _accumulating(aggregates), initial, kept),
        )
        needed.update(stages[0].server.inputs)
    return stages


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
