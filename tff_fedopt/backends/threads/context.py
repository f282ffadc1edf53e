"""The CPU backend: TFF computations run in this process, a client to a thread."""

import os
from typing import Any

import numpy as np
import tensorflow_federated as tff

from tff_fedopt.backends.compiled import ByComputation
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.plan import structure, values
from tff_fedopt.backends.plan.planner import plan_of
from tff_fedopt.backends.plan.segments import Stage, stages_of
from tff_fedopt.backends.plan.steps import Slot
from tff_fedopt.backends.threads.cohort import Workers
from tff_fedopt.backends.threads.segment_runner import SegmentRunner
from tff_fedopt.backends.threads.sums import Sums
from tff_fedopt.data.batches import Batches
from tff_fedopt.support import checks

type Known = dict[Slot, Any]


class ThreadsContext(tff.framework.SyncContext):
    """Runs any TFF computation. Results do not depend on the number of threads.

    Args:
      threads: how many clients run at once; by default, one for each available core.
      seed: fixes the random ops that have no seed of their own.
      default_num_clients: for a computation that has no argument at the clients.
    """

    name = "threads"

    def __init__(
        self, threads: int | None = None, seed: int | None = None, default_num_clients: int = 0
    ):
        threads = len(os.sched_getaffinity(0)) if threads is None else threads
        checks.at_least(1, threads=threads)
        checks.at_least(0, default_num_clients=default_num_clients)
        self._default_num_clients = default_num_clients
        self.device, self.keys = f"CPU, {threads} at once", Keys(seed)
        self._workers, self._programs = Workers(threads), ByComputation(_Program)

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        return self._programs[comp].run(arg, self._workers, self.keys, self._default_num_clients)


class _Program:
    def __init__(self, computation: tff.Computation):
        self._plan = plan_of(computation)
        self._parameter, self._result = values.signature_of(computation)
        self._stages = list(map(_Stage, stages_of(self._plan)))

    def run(self, argument: Any, workers: Workers, keys: Keys, default_size: int) -> Any:
        known = dict(zip(self._plan.parameters, self._parameter.split(argument), strict=True))
        columns = [leaf for slot, leaf in known.items() if slot.at_clients]
        columns = columns or structure.client_lists(self._parameter, argument)
        size = structure.cohort_size(columns) if columns else default_size
        for slot in set(self._plan.results).intersection(known):
            known[slot] = _own_copy(known[slot])
        for stage in self._stages:
            stage.run(known, size, workers, keys)
        return self._result.join((known[slot] for slot in self._plan.results), size)


def _own_copy(leaf: Any) -> Any:
    """Keeps a result from sharing memory with an argument."""
    if isinstance(leaf, list):
        return [_own_copy(member) for member in leaf]
    return leaf.copy()[()] if isinstance(leaf, np.ndarray) else leaf


class _Stage:
    def __init__(self, stage: Stage):
        self._stage, self._items = stage, stage.items
        self._server = SegmentRunner(stage.server, alone=True)
        self._client = SegmentRunner(stage.client, set(stage.terms) - {*stage.kept, *stage.items})
        self._accumulate = SegmentRunner(stage.accumulate)

    def run(self, known: Known, size: int, workers: Workers, keys: Keys) -> None:
        stage = self._stage
        server_key, client_key, accumulate_key = keys.fresh(), keys.fresh(), keys.fresh()
        results = self._server(server_key(0), [known[slot] for slot in stage.server.inputs])
        known.update(zip(stage.server.outputs, results, strict=True))
        if not (stage.kept or stage.initial):
            return
        initial = [known[slot] for slot in stage.initial]
        sums, totals = Sums(initial[: len(stage.terms)]), initial[len(stage.terms) :]
        kept: Known = {slot: [None] * size for slot in stage.kept}

        def of_client(slot: Slot, client: int) -> Any:
            return known[slot][client] if slot.at_clients else known[slot]

        def work(client: int) -> Known:
            arguments = [of_client(slot, client) for slot in stage.client.inputs]
            return dict(
                zip(stage.client.outputs, self._client(client_key(client), arguments), strict=True)
            )

        def take(client: int, made: Known) -> None:
            for slot, column in kept.items():
                column[client] = made[slot]
            terms, items = (
                [made[slot] if slot in made else of_client(slot, client) for slot in slots]
                for slots in (stage.terms, self._items)
            )
            sums.add(terms)
            totals[:] = self._accumulate(accumulate_key(client), totals + items)

        data = [known[slot] for slot in stage.client.inputs if slot.at_clients and slot.is_sequence]
        costs = [sum(_cost(column[i]) for column in data) for i in range(size)]
        workers.run(costs, work, take, in_order=bool(totals))
        known.update(kept)
        known.update(zip(stage.totals, sums.result() + totals, strict=True))


def _cost(sequence: Any) -> int:
    return len(sequence.rows) if isinstance(sequence, Batches) else 0
