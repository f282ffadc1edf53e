"""A computation's stages, each run over the cohort on this process's threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_federated as tff

from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.plan import structure, values
from tff_fedopt.backends.plan.planner import plan_of
from tff_fedopt.backends.plan.segments import Stage, stages_of
from tff_fedopt.backends.plan.steps import Slot
from tff_fedopt.backends.threads.cohort import Workers
from tff_fedopt.backends.threads.segment_runner import SegmentRunner
from tff_fedopt.backends.threads.sums import Sums
from tff_fedopt.data.batches import Batches
from tff_fedopt.support import aligned
from tff_fedopt.support.internals import of_tensorflow

type Known = dict[Slot, Any]
type Key = Callable[[int], np.ndarray]


class Program:
    @of_tensorflow.fast_tracing()
    def __init__(self, computation: tff.Computation):
        self._plan = plan_of(computation)
        self._parameter, self._result = values.signature_of(computation)
        self.stages = list(map(StageRunner, stages_of(self._plan)))

    def run(self, argument: Any, workers: Workers, keys: Keys, default_size: int) -> Any:
        known = dict(zip(self._plan.parameters, self._parameter.split(argument), strict=True))
        columns = [leaf for slot, leaf in known.items() if slot.at_clients]
        columns = columns or structure.client_lists(self._parameter, argument)
        size = structure.cohort_size(columns) if columns else default_size
        for slot in set(self._plan.results).intersection(known):
            known[slot] = _own_copy(known[slot])
        for stage in self.stages:
            stage.run(known, size, workers, keys)
        return self._result.join((known[slot] for slot in self._plan.results), size)


def _own_copy(leaf: Any) -> Any:
    """Keeps a result from sharing memory with an argument that could be written to."""
    if isinstance(leaf, list):
        return [_own_copy(member) for member in leaf]
    if not isinstance(leaf, np.ndarray):
        return leaf
    return (aligned.copy(leaf) if leaf.flags.writeable else leaf)[()]


class StageRunner:
    def __init__(self, stage: Stage):
        self.stage, self._items = stage, stage.items
        self._server = SegmentRunner(stage.server, alone=True)
        self.client = SegmentRunner(
            stage.client, set(stage.terms) - {*stage.kept, *stage.pieces, *stage.items}
        )
        self._accumulate = SegmentRunner(stage.accumulate)

    def run(self, known: Known, size: int, workers: Workers, keys: Keys) -> None:
        stage = self.stage
        server_key, client_key, accumulate_key = keys.fresh(), keys.fresh(), keys.fresh()
        results = self._server(server_key(0), [known[slot] for slot in stage.server.inputs])
        known.update(zip(stage.server.outputs, results, strict=True))
        if stage.kept or stage.initial:
            self.over_cohort(known, size, workers, client_key, accumulate_key)

    def costs(self, known: Known, size: int) -> list[int]:
        """Each client's examples, where those can be counted beforehand."""
        data = [known[s] for s in self.stage.client.inputs if s.at_clients and s.is_sequence]
        return [sum(_cost(column[client]) for column in data) for client in range(size)]

    def over_cohort(
        self, known: Known, size: int, workers: Workers, client_key: Key, accumulate_key: Key
    ) -> None:
        stage = self.stage
        initial = (known[slot] for slot in stage.initial)
        sums = Sums([next(initial) for _ in stage.terms])
        columns, totals = [[next(initial)] for _ in stage.pieces], list(initial)
        kept: Known = {slot: [None] * size for slot in stage.kept}

        def of_client(slot: Slot, client: int) -> Any:
            return known[slot][client] if slot.at_clients else known[slot]

        def work(client: int) -> Known:
            arguments = [of_client(slot, client) for slot in stage.client.inputs]
            return dict(
                zip(stage.client.outputs, self.client(client_key(client), arguments), strict=True)
            )

        def take(client: int, made: Known) -> None:
            for slot, column in kept.items():
                column[client] = made[slot]
            terms, pieces, items = (
                [made[slot] if slot in made else of_client(slot, client) for slot in slots]
                for slots in (stage.terms, stage.pieces, self._items)
            )
            sums.add(terms)
            for column, piece in zip(columns, pieces, strict=True):
                column.append(piece)
            totals[:] = self._accumulate(accumulate_key(client), totals + items)

        workers.run(self.costs(known, size), work, take, in_order=bool(totals or columns))
        known.update(kept)
        joined = list(map(np.concatenate, columns))
        known.update(zip(stage.totals, sums.result() + joined + totals, strict=True))


def _cost(sequence: Any) -> int:
    return len(sequence.rows) if isinstance(sequence, Batches) else 0
