"""A computation's stages as JAX functions: one for the server, one for a chunk of clients."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.backends.plan import values
from tff_fedopt.backends.plan.planner import plan_of
from tff_fedopt.backends.plan.segments import Segment, Stage, stages_of
from tff_fedopt.backends.plan.steps import Slot
from tff_fedopt.backends.xla import packing
from tff_fedopt.backends.xla.layout import Layout
from tff_fedopt.backends.xla.lowering import padding
from tff_fedopt.backends.xla.lowering.interpreter import Interpreter
from tff_fedopt.errors import LoweringError
from tff_fedopt.graphs import marks, sequences

type Function = Callable[..., list[Any]]


def programs_of(
    computation: tff.Computation, *, narrows: bool = True
) -> tuple[Layout, dict[str, Function]]:
    """Loops cannot drop the clients that have ended, if those are split between devices."""
    plan, counter = plan_of(computation), itertools.count()
    number = functools.cache(lambda slot: next(counter))
    stages, functions = [], {}
    at_clients = [slot for slot in plan.parameters if slot.at_clients]
    for index, stage in enumerate(stages_of(plan)):
        if stage.pieces:
            raise LoweringError("XLA cannot gather every client's value, as a median does.")
        slots = {
            "server_inputs": stage.server.inputs,
            "server_outputs": stage.server.outputs,
            "initial": stage.initial,
            "inputs": stage.cohort_inputs,
            "totals": stage.totals,
            "kept": stage.kept,
        }
        crossing = [slot for group in slots.values() for slot in group]
        if any(slot.is_sequence and slot not in at_clients for slot in crossing + plan.results):
            raise LoweringError("XLA takes sequences only as clients' data.")
        stages.append({name: list(map(number, group)) for name, group in slots.items()})
        functions[f"server{index}"] = _lowered(stage.server)
        functions[f"cohort{index}"] = _cohort(stage, narrows)
    data = [slot for slot in at_clients if slot.is_sequence]
    groups = plan.parameters, plan.results, at_clients, data
    parameters, results, client_slots, data_slots = (list(map(number, group)) for group in groups)
    scalars = [
        (number(slot), dtype.name)
        for slot in dict.fromkeys(plan.results)
        if not (slot.at_clients or slot in plan.parameters) and slot.type.shape == ()
        if packing.fits(dtype := np.dtype(slot.type.dtype))
    ]
    layout = Layout(parameters, results, client_slots, data_slots, stages, scalars)
    counts = {number(slot): len(_axes(slot)) for slot in at_clients}
    whole = _whole(layout, functions, counts)
    return layout, functions | {"scalars": packing.words_of, "whole": whole}


def _whole(layout: Layout, functions: dict[str, Function], counts: dict[int, int]) -> Function:
    """All stages as one program, for a cohort that is one chunk; `counts` are arrays to a slot."""

    def call(name: str, arguments: list[Any]) -> list[Any]:
        return functions.get(name, packing.words_of)(*arguments)

    def run(keys: Any, *arguments: Any) -> list[Any]:
        remaining = iter(arguments)
        shared = [next(remaining) for _ in layout.shared]
        fed = {slot: [next(remaining) for _ in range(counts.get(slot, 1))] for slot in layout.fed}
        return jax.tree.leaves(layout.run(call, keys, shared, [fed.__getitem__]))

    return run


class _PaddedBatches(sequences.RowSequence):
    """One client's part of what `Stager.stage` gives."""

    def __init__(self, sequence_type: tff.SequenceType):
        self.element = values.element_of(sequence_type.element)
        specs = [tf.TensorSpec([None] * rank, tf.int32) for rank in (2, 1)]
        specs += [tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in self.element.specs]
        self.placeholders = list(map(values.placeholder, specs))
        self._rows, self._sizes, *self.arrays = self.placeholders

    def variant(self) -> tf.Tensor:
        raise LoweringError("It uses tf.data ops on a client's data, other than reduce.")

    def spans(self) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.math.count_nonzero(self._sizes, dtype=tf.int32), lambda index: tf.slice(
            tf.gather(self._rows, index), [0], tf.gather(self._sizes, [index])
        )


def _lowered(segment: Segment, narrows: bool = False) -> Function:
    """A function of the segment's feeds."""

    @functools.cache
    def graph() -> Function:
        traced = segment.trace(lambda index: _PaddedBatches(segment.inputs[index].type))
        marks.remove(graph_def := traced.graph.as_graph_def())
        interpreter = Interpreter(graph_def)
        feeds, fetches = ([t.name for t in tensors] for tensors in (traced.feeds, traced.fetches))
        return lambda *arguments: interpreter.run(dict(zip(feeds, arguments, strict=True)), fetches)

    return lambda *arguments: padding.padded(graph(), *arguments, narrows=narrows)(*arguments)


def _axes(slot: Slot) -> list[int | None]:
    """For each array that feeds `slot`, its axis of clients."""
    if slot.is_sequence:
        return [0, 0] + [None] * len(values.leaf_types(slot.type.element))
    return [0 if slot.at_clients else None]


def _cohort(stage: Stage, narrows: bool) -> Function:
    client, accumulate = _lowered(stage.client, narrows), _lowered(stage.accumulate)

    def run(client_key: Any, accumulate_key: Any, positions: Any, *arguments: Any) -> list[Any]:
        remaining = iter(arguments)
        totals = [next(remaining) for _ in stage.initial]
        known = {slot: [next(remaining) for _ in _axes(slot)] for slot in stage.cohort_inputs}
        inputs = [array for slot in stage.client.inputs for array in known[slot]]
        axes = [axis for slot in stage.client.inputs for axis in _axes(slot)]

        def keys(key: Any) -> Any:
            return jax.vmap(lambda position: key.at[1].set(position))(positions)

        made = jax.vmap(client, [0, *axes])(keys(client_key), *inputs)
        known |= {slot: [array] for slot, array in zip(stage.client.outputs, made, strict=True)}

        def by_client(slot: Slot) -> Any:
            (array,) = known[slot]
            return array if slot.at_clients else jnp.broadcast_to(array, (len(real), *array.shape))

        def step(carry: list[Any], client: Sequence[Any]) -> tuple[list[Any], None]:
            key, is_real, *own = client
            after = zip(accumulate(key, *carry, *own), carry, strict=True)
            return [jnp.where(is_real, new, old) for new, old in after], None

        real, count = positions >= 0, len(stage.terms)
        sums = [
            total + jnp.where(real.reshape(-1, *[1] * total.ndim), term, 0).sum(0, term.dtype)
            for total, term in zip(totals[:count], map(by_client, stage.terms), strict=True)
        ]
        others = totals[count:]
        if others:
            in_turn = [keys(accumulate_key), real, *map(by_client, stage.items)]
            others = jax.lax.scan(step, others, in_turn)[0]
        return sums + others + [known[slot][0] for slot in stage.kept]

    return run
