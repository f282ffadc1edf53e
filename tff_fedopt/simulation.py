"""Running a process from Python."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt import checks, seeds
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.processes import FedOptProcess
from tff_fedopt.runtime import backends
from tff_fedopt.training import divergence
from tff_fedopt.training.client_store import ClientStore
from tff_fedopt.training.federation import Federation
from tff_fedopt.training.local_work import LocalWork
from tff_fedopt.training.rounds import Rounds
from tff_fedopt.training.sampling import Sampling

type ClientData = tff.simulation.datasets.ClientData


@dataclasses.dataclass(frozen=True)
class Simulation:
    """Attributes: `metrics` and `cohorts` (the clients' ids) have an entry for each round."""

    model_weights: tff.learning.models.ModelWeights
    metrics: list[Any]
    cohorts: list[list[Any]]
    state: Any


def simulate(
    process: FedOptProcess,
    clients: Mapping[Any, Any] | ClientData,
    *,
    rounds: int,
    clients_per_round: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    sampling: Sampling | None = None,
    local_work: LocalWork | None = None,
    state: Any = None,
    on_round: Callable[[int, Any, Any], None] | None = None,
    backend: str | None = None,
) -> Simulation:
    """Runs any process of ours, and looks after client state and population weights.

    Args:
      process: from one of the `build_` functions.
      clients: a `ClientData`, or a mapping from each client's id to a `tf.data.Dataset`, to
        `Batches`, or to arrays such as `(x, y)`.
      rounds: how many to run.
      clients_per_round: by default, all.
      seed: decides the cohorts, local work and shuffling.
      batch_size: needed for arrays, which are also shuffled, and for datasets not yet batched.
      sampling: by default uniform; or, for a private process, Poisson.
      local_work: by default one epoch.
      state: to start from, in place of `process.initialize()`. Clients start afresh.
      on_round: called after each round with its number, the state and the metrics.
      backend: as for `set_execution_context`; by default the one set there, or `auto`.

    Raises:
      DivergedError: if rounds keep being rolled back, or most clients keep being dropped.
    """
    if not isinstance(process, FedOptProcess):
        raise InputError(f"simulate runs tff_fedopt's own processes, but got {process!r}.")
    checks.at_least(1, rounds=rounds)
    if isinstance(clients, tff.simulation.datasets.ClientData):
        ids: Sequence[Any] = clients.client_ids
        data_of = clients.create_tf_dataset_for_client
    elif isinstance(clients, Mapping):
        ids, data_of = list(clients), clients.__getitem__
    else:
        raise InputError(f"clients must map ids to data, but is a {type(clients).__name__}.")

    def batches(client: int, round_number: int, epochs: int) -> Any:
        data = data_of(ids[client])
        if isinstance(data, tf.data.Dataset) and batch_size:
            data = data.batch(batch_size)
        if isinstance(data, tf.data.Dataset | Batches):
            return data.repeat(epochs) if epochs > 1 else data
        if batch_size is None:
            raise InputError(f"Client {ids[client]!r} has arrays, so give a batch_size.")
        shuffle = seeds.generator(seed, "shuffle", round_number, client)
        return Batches.of(data, batch_size, epochs=epochs, shuffle=shuffle)

    @functools.cache
    def sizes() -> np.ndarray:
        return np.array(
            [sum(len(tf.nest.flatten(b)[0]) for b in batches(c, 0, 1)) for c in range(len(ids))]
        )

    size = len(ids) if clients_per_round is None else clients_per_round
    sampling = sampling or Sampling("poisson" if process.is_private else "uniform")
    if sampling.secret is None:
        sampling = dataclasses.replace(sampling, secret=process.is_private)
    federation = Federation(
        ids, batches, sizes, size, seed, seed, sampling, local_work or LocalWork()
    )
    with (
        backends.using(backend) as context,
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(ClientStore(Path(folder) / "clients.sqlite")) as store,
    ):
        store.check_room(federation.expected_visitors(rounds), process.client_state_bytes)
        loop = Rounds(
            process,
            federation,
            store,
            context.keys,
            process.initialize() if state is None else state,
            0,
        )
        metrics, cohorts = [], []
        health: list[divergence.Health] = []
        for finished in loop.until(rounds):
            loop.commit(finished)
            metrics.append(finished.output.metrics)
            cohorts.append([ids[client] for client in finished.clients])
            health = divergence.updated(health, metrics[-1])
            divergence.check(health, finished.number)
            if on_round:
                on_round(finished.number, loop.state, metrics[-1])
    return Simulation(loop.state.global_model_weights, metrics, cohorts, loop.state)
