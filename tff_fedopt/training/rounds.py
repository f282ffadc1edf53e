"""The one round loop, for any algorithm on any backend."""

import concurrent.futures
import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from tff_fedopt.backends.keys import Keys
from tff_fedopt.errors import InputError
from tff_fedopt.support import server_state
from tff_fedopt.training.client_store import ClientStore
from tff_fedopt.training.federation import Federation

_CLIENTS_WEIGHED_AT_ONCE = 256


class FinishedRound(NamedTuple):
    number: int
    clients: list[int]
    output: Any
    seconds: float
    data_seconds: float
    """The part of `seconds` spent waiting for the cohort's data."""


def require_fitting(process: Any, federation: Federation) -> None:
    sampling = federation.sampling
    is_independent = sampling.method == "poisson" and sampling.groups == 1
    if process.is_private and (federation.local_work.straggler_fraction or not is_independent):
        raise InputError(
            "The privacy accounting needs each client to join and train independently of the "
            "others: Poisson sampling, with no turns and no fixed share of stragglers."
        )


class Rounds:
    """Runs a process's rounds. A round takes effect only once it is passed to `commit`."""

    def __init__(
        self,
        process: Any,
        federation: Federation,
        store: ClientStore,
        keys: Keys,
        state: Any,
        done: int,
    ):
        self.process, self.federation, self.store = process, federation, store
        self.state, self.done = server_state.sharing(state, process.frozen), done
        self._keys = keys
        require_fitting(process, federation)
        self._weights = np.full(len(federation.ids), np.nan, np.float32)
        self._blank = process.initial_client_state(0.0)
        self._total_weight = 0.0
        if process.client_state_bytes:
            self._weigh(range(len(federation.ids)))
            self._total_weight = float(self._weights.sum(dtype=np.float64))

    def until(self, last_round: int) -> Generator[FinishedRound]:
        """Yields each round, and reads the next one's data meanwhile."""
        with concurrent.futures.ThreadPoolExecutor(1, "tff-fedopt-data") as reader:
            upcoming = reader.submit(self._cohort, self.done + 1)
            for number in range(self.done + 1, last_round + 1):
                started = time.perf_counter()
                clients, data = upcoming.result()
                waited = time.perf_counter() - started
                if number < last_round:
                    upcoming = reader.submit(self._cohort, number + 1)
                if not self.federation.local_work.is_equal:
                    self._weigh(clients)
                is_secret = self.process.is_private and self.federation.sampling.secret
                with self._keys.of_round(None if is_secret else self.federation.seed, number):
                    output = self._run(clients, data)
                yield FinishedRound(number, clients, output, time.perf_counter() - started, waited)

    def _cohort(self, number: int) -> tuple[list[int], list[Any]]:
        clients, data = self.federation.cohort(number)
        self.store.read_ahead(clients)
        return clients, data

    def commit(self, finished: FinishedRound) -> None:
        output = finished.output
        if self.process.client_state_bytes:
            for client, state in zip(finished.clients, output.client_states, strict=True):
                self.store.put(client, tree.flatten(state.corrections))
        self.state, self.done = output.state, finished.number

    def _run(self, clients: list[int], data: list[Any]) -> Any:
        # Keyed by position, one client's absence would change the dropout of all after it.
        salts = clients if self.process.is_private else range(len(clients))
        assignments = [
            {"salt": np.int64(salt), "weight": self._weights[client]}
            for salt, client in zip(salts, clients, strict=True)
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
