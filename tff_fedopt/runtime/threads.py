"""The CPU backend: TFF computations run in this process, a client to a thread."""

import os
import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.graphs.scope import Scope, Value
from tff_fedopt.runtime import tracing, values
from tff_fedopt.runtime.cohort import Workers
from tff_fedopt.runtime.kernel import Kernel
from tff_fedopt.runtime.plan import Stage, plan_of, stages_of
from tff_fedopt.runtime.steps import Aggregate, Slot, Step, needs_of

Known = dict[Slot, Any]


class ThreadsContext(tff.framework.SyncContext):
    """Runs any TFF computation. Results do not depend on the number of threads.

    Args:
      threads: how many clients run at once; by default, one for each available core.
      seed: fixes the random ops that have no seed of their own.
    """

    def __init__(self, threads: int | None = None, seed: int | None = None):
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, but is {threads}.")
        self._workers = Workers(threads or len(os.sched_getaffinity(0)))
        self._entropy = secrets.randbits(62) if seed is None else seed
        self._calls = 0
        self._programs: dict[int, _Program] = {}

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        # Keyed by identity, since hashing a computation serialises it.
        if id(comp) not in self._programs:
            self._programs[id(comp)] = _Program(comp)
            weakref.finalize(comp, _forget, weakref.ref(self), id(comp))
        return self._programs[id(comp)].run(arg, self._workers, self._new_keys)

    def _new_keys(self) -> Callable[[int], np.ndarray]:
        self._calls += 1
        call = self._calls << 16
        return lambda position: np.array([call, position, self._entropy], np.int64)


def _forget(context: "weakref.ref[ThreadsContext]", key: int) -> None:
    if alive := context():
        del alive._programs[key]


NewKeys = Callable[[], Callable[[int], np.ndarray]]


class _Program:
    def __init__(self, computation: tff.Computation):
        signature, self._plan = computation.type_signature, plan_of(computation)
        self._split = None
        if signature.parameter is not None:
            self._split = values.splitter(signature.parameter, values.leaf_reader)
        self._join = values.joiner(signature.result)
        self._stages: list[_Stage] = []
        needed = set(self._plan.results)
        for stage in reversed(stages_of(self._plan)):
            self._stages.insert(0, _Stage(stage, needed))
            needed |= set(needs_of([*stage.server, *stage.client, *stage.aggregates]))

    def run(self, argument: Any, workers: Workers, new_keys: NewKeys) -> Any:
        given = self._split(argument) if self._split else []
        known = dict(zip(self._plan.parameters, given, strict=True))
        sizes = {len(leaf) for slot, leaf in known.items() if slot.at_clients}
        if len(sizes) > 1:
            raise ValueError(f"Arguments disagree on the number of clients: {sorted(sizes)}.")
        size = sizes.pop() if sizes else 0
        for slot in set(self._plan.results).intersection(known):
            known[slot] = _own_copy(known[slot])
        for stage in self._stages:
            stage.run(known, size, workers, new_keys)
        return self._join((known[slot] for slot in self._plan.results), size)


def _own_copy(leaf: Any) -> Any:
    """Keeps a result from sharing memory with an argument."""
    if isinstance(leaf, list):
        return [_own_copy(member) for member in leaf]
    return leaf.copy()[()] if isinstance(leaf, np.ndarray) else leaf


class _Fused:
    """The steps that one place runs in one stage."""

    def __init__(self, steps: Sequence[Step], needed: set[Slot]):
        self.inputs = needs_of(steps)
        self.outputs = [slot for step in steps for slot in step.outputs if slot in needed]

        def body(scope: Scope, arguments: list[Value]) -> list[Value]:
            known = tracing.trace(scope, steps, dict(zip(self.inputs, arguments, strict=True)))
            return [known[slot] for slot in self.outputs]

        self._kernel = Kernel(self.inputs, self.outputs, body) if steps else None

    def __call__(self, key: np.ndarray, arguments: list[Any]) -> Known:
        return (
            dict(zip(self.outputs, self._kernel(key, arguments), strict=True))
            if self._kernel
            else {}
        )


class _Accumulate:
    """Adds one client to all of a stage's aggregates."""

    def __init__(self, aggregates: Sequence[Aggregate]):
        self.initial = [slot for step in aggregates for slot in step.initial]
        self.outputs = [slot for step in aggregates for slot in step.outputs]
        needs = [slot for step in aggregates for slot in (*step.inputs, *step.captures())]
        self.inputs = list(dict.fromkeys(needs))
        slots = [*self.outputs, *self.inputs]

        def body(scope: Scope, arguments: list[Value]) -> list[Value]:
            known, totals = dict(zip(slots, arguments, strict=True)), []
            for step in aggregates:
                carry, element = [known[s] for s in step.outputs], [known[s] for s in step.inputs]
                totals += tracing.trace_body(scope, step, known, carry, element)
            return totals

        self.kernel = Kernel(slots, self.outputs, body) if aggregates else None


class _Stage:
    def __init__(self, stage: Stage, needed_later: set[Slot]):
        by_aggregates = set(needs_of(stage.aggregates))
        self._server = _Fused(
            stage.server, needed_later | by_aggregates | set(needs_of(stage.client))
        )
        self._client = _Fused(stage.client, needed_later | by_aggregates)
        self._accumulate = _Accumulate(stage.aggregates)
        self._kept = [slot for slot in self._client.outputs if slot in needed_later]
        self._has_clients = bool(stage.client or stage.aggregates)

    def run(self, known: Known, size: int, workers: Workers, new_keys: NewKeys) -> None:
        known.update(self._server(new_keys()(0), [known[slot] for slot in self._server.inputs]))
        if not self._has_clients:
            return
        client_key, accumulate_key = new_keys(), new_keys()
        accumulate = self._accumulate
        totals = [known[slot] for slot in accumulate.initial]
        kept: Known = {slot: [] for slot in self._kept}

        def of_client(slot: Slot, client: int) -> Any:
            return known[slot][client] if slot.at_clients else known[slot]

        def work(client: int) -> Known:
            arguments = [of_client(slot, client) for slot in self._client.inputs]
            return self._client(client_key(client), arguments)

        def take(client: int, made: Known) -> None:
            for slot, column in kept.items():
                column.append(made[slot])
            if accumulate.kernel:
                items = [made[s] if s in made else of_client(s, client) for s in accumulate.inputs]
                totals[:] = accumulate.kernel(accumulate_key(client), totals + items)

        data = [known[s] for s in self._client.inputs if s.at_clients and s.is_sequence]
        workers.run([sum(_cost(column[i]) for column in data) for i in range(size)], work, take)
        known.update(kept)
        known.update(zip(accumulate.outputs, totals, strict=True))


def _cost(sequence: tf.data.Dataset | Batches) -> int:
    return len(sequence.rows) if isinstance(sequence, Batches) else 0
