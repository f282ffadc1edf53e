"""The driver's side: it runs the server's steps, and deals each pass over data to the workers."""

import dataclasses
import secrets
from typing import Any

import distributed
import numpy as np
import tensorflow_federated as tff

from tff_fedopt.backends.cluster import tree, worker
from tff_fedopt.backends.cluster.crew import Crew
from tff_fedopt.backends.compiled import ByComputation
from tff_fedopt.backends.plan.segments import Stage
from tff_fedopt.backends.threads.cohort import Workers
from tff_fedopt.backends.threads.context import ThreadsContext
from tff_fedopt.backends.threads.program import Key, Known, Program, StageRunner
from tff_fedopt.backends.threads.sums import Sums
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.graphs import stateful
from tff_fedopt.support import aligned


class ClusterContext(ThreadsContext):
    """Results do not depend on the number of workers, nor on losing some.

    Attributes:
      traffic: the bytes `sent` to workers and `received` from them so far.
    """

    name = "cluster"

    def __init__(
        self, client: distributed.Client, threads: int | None, seed: int | None, default_size: int
    ):
        """`threads` are each worker's; by default, its cores."""
        super().__init__(None, seed, default_size)
        self.crew, self.threads = Crew(client), threads
        self.traffic = self.crew.traffic
        self.tokens = ByComputation(lambda _: secrets.token_hex(16))
        self.device = f"{len(self.crew.addresses())} Dask workers"

    def _program_of(self, computation: tff.Computation) -> Program:
        program = Program(computation)
        for number, runner in enumerate(program.stages):
            if any(slot.is_sequence and slot.at_clients for slot in runner.stage.client.inputs):
                code = tff.framework.serialize_computation(computation).SerializeToString()
                program.stages[number] = _SpreadStage(runner.stage, number, code, self)
        return program


class _SpreadStage(StageRunner):
    def __init__(self, stage: Stage, number: int, code: bytes, context: ClusterContext):
        if stage.pieces or stage.accumulate.outputs:
            raise InputError(
                "Only sums can be spread over workers. A median, a trimmed mean or another "
                "federated_aggregate needs the threads backend."
            )
        if stateful.calls_python(code):
            raise InputError("tf.py_function and tf.numpy_function cannot be sent to workers.")
        super().__init__(stage)
        self._number, self._context = number, context
        self._code = np.frombuffer(code, np.uint8)

    def over_cohort(
        self, known: Known, size: int, workers: Workers, client_key: Key, accumulate_key: Key
    ) -> None:
        stage, costs, addresses = (
            self.stage,
            self.costs(known, size),
            self._context.crew.addresses(),
        )
        leaves, inputs = tree.paths(costs), list(enumerate(stage.cohort_inputs))
        lasting = {(token := self._context.tokens[self._code]): self._code}
        shared = {place: known[slot] for place, slot in inputs if not slot.at_clients}
        for place, value in shared.items():
            if aligned.is_shared(value):
                shared[place] = worker.Lasting(self._context.tokens[value])
                lasting[shared[place].token] = value

        def job(clients: list[int]) -> worker.Job:
            own = [
                {place: _sendable(known[slot][c]) for place, slot in inputs if slot.at_clients}
                for c in clients
            ]
            members = [(leaves[c], client_key(c), o) for c, o in zip(clients, own, strict=True)]
            return worker.Job(token, self._number, self._context.threads, shared, members, {})

        shares = tree.shares(leaves, costs, len(addresses)) if size else []
        answers = self._context.crew.answers(list(map(job, shares)), addresses, lasting)
        partial = tree.PartialSums([slot.type.shape for slot in stage.terms])
        kept: Known = {slot: [None] * size for slot in stage.kept}
        for clients, answer in zip(shares, answers, strict=True):
            for path, terms in answer.sums.items():
                partial.add(path, terms)
            for client, made in zip(clients, answer.kept, strict=True):
                for column, value in zip(kept.values(), made, strict=True):
                    column[client] = value
        sums = Sums([known[slot] for slot in stage.initial])
        for terms in partial.sums.values():
            sums.add(terms)
        known.update(kept | dict(zip(stage.totals, sums.result(), strict=True)))


def _sendable(value: Any) -> Any:
    if isinstance(value, Batches):
        return dataclasses.replace(value, arrays=None) if value.origin else value
    if hasattr(value, "element_spec"):
        raise InputError("A tf.data.Dataset cannot be sent to workers. Give arrays, or Batches.")
    return value
