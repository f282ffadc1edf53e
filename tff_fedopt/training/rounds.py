"""The one round loop, for any algorithm on any backend."""

import concurrent.futures
import dataclasses
import time
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from tff_fedopt import checks
from tff_fedopt.errors import InputError
from tff_fedopt.training import cohorts
from tff_fedopt.training.client_store import ClientStore

_CLIENTS_WEIGHED_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class Federation:
    """The clients of a run, and the rules by which they take part.

    Attributes:
      batches: from a client's number, the round and a number of epochs to its batches.
    """

    ids: Sequence[Hashable]
    batches: Callable[[int, int, int], Any]
    clients_per_round: int
    seed: int
    local_work: cohorts.LocalWork

    def __post_init__(self) -> None:
        checks.at_least(1, clients_per_round=self.clients_per_round)
        checks.seed(seed=self.seed)
        if self.clients_per_round > len(self.ids):
            raise InputError(
                f"clients_per_round is {self.clients_per_round}, but there are only "
                f"{len(self.ids)} training clients."
            )
        if not self.jobs(1):
            raise InputError("Dropping that share of stragglers leaves no client in a round.")

    def jobs(self, round_number: int) -> list[cohorts.Job]:
        cohort = cohorts.sample(len(self.ids), self.clients_per_round, self.seed, round_number)
        return self.local_work.jobs(cohort, self.ids, self.seed, round_number)

    def cohort(self, round_number: int) -> tuple[list[int], list[Any]]:
        jobs, data = self.jobs(round_number), []
        for job in jobs:
            batches = self.batches(job.client, round_number, job.epochs)
            data.append(batches if job.max_steps is None else batches.take(job.max_steps))
        return [job.client for job in jobs], data

    def expected_visitors(self, rounds: int) -> int:
        missed = (1 - self.clients_per_round / len(self.ids)) ** rounds
        return round(len(self.ids) * (1 - missed))


class FinishedRound(NamedTuple):
    number: int
    clients: list[int]
    output: Any
    seconds: float
    data_seconds: float
    """The part of `seconds` spent waiting for the cohort's data."""


class Rounds:
    """Runs a process's rounds. A round takes effect only once it is passed to `commit`."""

    def __init__(
        self, process: Any, federation: Federation, store: ClientStore, state: Any, done: int
    ):
        self.process, self.federation, self.store = process, federation, store
        self.state, self.done = state, done
        self._weights = np.full(len(federation.ids), np.nan, np.float32)
        self._blank = process.initial_client_state(0.0)
        self._total_weight = 0.0
        if process.client_state_bytes:
            self._weigh(range(len(federation.ids)))
            self._total_weight = float(self._weights.sum(dtype=np.float64))

    def until(self, last_round: int) -> Generator[FinishedRound, None, None]:
        """Yields each round, and reads the next one's data meanwhile."""
        with concurrent.futures.ThreadPoolExecutor(1, "tff-fedopt-data") as reader:
            upcoming = reader.submit(self.federation.cohort, self.done + 1)
            for number in range(self.done + 1, last_round + 1):
                started = time.perf_counter()
                clients, data = upcoming.result()
                waited = time.perf_counter() - started
                if number < last_round:
                    upcoming = reader.submit(self.federation.cohort, number + 1)
                output = self._run(clients, data)
                yield FinishedRound(number, clients, output, time.perf_counter() - started, waited)

    def commit(self, finished: FinishedRound) -> None:
        output = finished.output
        if self.process.client_state_bytes:
            for client, state in zip(finished.clients, output.client_states, strict=True):
                self.store.put(client, tree.flatten(state.corrections))
        self.state, self.done = output.state, finished.number

    def _run(self, clients: list[int], data: list[Any]) -> Any:
        if not self.federation.local_work.is_equal:
            self._weigh(clients)
        assignments = [
            {"salt": np.int64(position), "weight": self._weights[client]}
            for position, client in enumerate(clients)
        ]
        return self.process.round(
            self.state, data, list(map(self._client_state, clients)), assignments
        )

    def _client_state(self, client: int) -> Any:
        if not self._total_weight:
            return self._blank
        state = self._blank._replace(
            population_weight=np.float32(self._weights[client] / self._total_weight)
        )
        leaves = self.store.get(client)
        if leaves is None:
            return state
        return state._replace(corrections=tree.unflatten_as(state.corrections, leaves))

    def _weigh(self, clients: Sequence[int]) -> None:
        unknown = [client for client in clients if np.isnan(self._weights[client])]
        for start in range(0, len(unknown), _CLIENTS_WEIGHED_AT_ONCE):
            group = unknown[start : start + _CLIENTS_WEIGHED_AT_ONCE]
            self._weights[group] = self.process.weigh(
                [self.federation.batches(c, 0, 1) for c in group]
            )
