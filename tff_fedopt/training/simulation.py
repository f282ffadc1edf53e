"""Running a process from Python."""

import contextlib
import dataclasses
import functools
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import tree

from tff_fedopt.backends import contexts
from tff_fedopt.backends.keys import Keys
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.learning.processes import FedOptProcess
from tff_fedopt.support import checks, seeds, server_state
from tff_fedopt.training import divergence
from tff_fedopt.training.client_store import ClientStore
from tff_fedopt.training.federation import Federation
from tff_fedopt.training.local_work import LocalWork
from tff_fedopt.training.rounds import Rounds
from tff_fedopt.training.sampling import Sampling
from tff_fedopt.training.state_files import Leaves

type ClientData = tff.simulation.datasets.ClientData
_STORE = "clients.sqlite"


@dataclasses.dataclass(frozen=True)
class _Progress:
    """What a run needs to go on, besides the server's state.

    Attributes:
      held: clients' states that were in memory.
      folder: has the others, if any.
    """

    ids: Sequence[Any]
    seed: int
    done: int
    health: list[divergence.Health]
    held: dict[int, Leaves]
    folder: tempfile.TemporaryDirectory[str] | None


@dataclasses.dataclass(frozen=True)
class Simulation:
    """Attributes: `metrics` and `cohorts` (the clients' ids) have an entry for each round."""

    model_weights: tff.learning.models.ModelWeights
    metrics: list[Any]
    cohorts: list[list[Any]]
    state: Any
    _progress: _Progress = dataclasses.field(repr=False, compare=False)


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
    resume: Simulation | None = None,
    on_round: Callable[[int, Any, Any], None] | None = None,
    backend: str | None = None,
) -> Simulation:
    """Runs any process of ours, and looks after client state and population weights.

    Args:
      process: from one of the `build_` functions.
      clients: a `ClientData`, or a mapping from each client's id to a `tf.data.Dataset`, to
        `Batches`, or to arrays such as `(x, y)`.
      rounds: how many to run in this call.
      clients_per_round: by default, all.
      seed: decides the cohorts, local work and shuffling.
      batch_size: needed for arrays, which are also shuffled, and for datasets not yet batched.
      sampling: by default uniform; or, for a private process, Poisson.
      local_work: by default one epoch.
      state: to start from, in place of `process.initialize()`. Rounds are numbered on from its
        count. Clients start afresh, and so does SCAFFOLD's control variate.
      resume: an earlier result for this process, clients and seed, to go on exactly where it
        stopped. It is left as it is, and the new result has its rounds too.
      on_round: called after each round with its number, the state and the metrics.
      backend: as for `set_execution_context`; by default the one set there, or `auto`.

    Raises:
      DivergedError: if rounds keep being rolled back, or most clients keep being dropped.

    Example:
      >>> process = tff_fedopt.build_fed_adam(model_fn, client_learning_rate=0.1)
      >>> result = tff_fedopt.simulate(process, clients, rounds=3, batch_size=2)
      >>> len(tff_fedopt.simulate(process, clients, rounds=2, batch_size=2, resume=result).metrics)
      5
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
    with contexts.using(backend) as context:
        if resume is None:
            resume = _beginning(process, state, ids, seed)
        elif state is not None:
            raise InputError("Give state or resume, not both.")
        elif (resume._progress.seed, resume._progress.ids) != (seed, list(ids)):
            raise InputError("resume needs the seed and the clients of the run that it continues.")
        return _continued(resume, process, federation, context.keys, rounds, on_round)


def _beginning(process: FedOptProcess, state: Any, ids: Sequence[Any], seed: int) -> Simulation:
    if state is None:
        state = process.initialize()
    elif process.client_state_bytes:  # what the server keeps must match what clients keep
        fresh, work = process.initialize().client_work.corrections, state.client_work
        kept = process.initial_client_state(0.0).corrections
        corrections = work.corrections | {n: fresh[n] for n in kept if tree.flatten(kept[n])}
        state = state._replace(client_work=work._replace(corrections=corrections))
    progress = _Progress(list(ids), seed, int(state.client_work.rounds), [], {}, None)
    return Simulation(state.global_model_weights, [], [], state, progress)


def _continued(
    earlier: Simulation,
    process: FedOptProcess,
    federation: Federation,
    keys: Keys,
    rounds: int,
    on_round: Callable[[int, Any, Any], None] | None,
) -> Simulation:
    before, metrics, cohorts = earlier._progress, [*earlier.metrics], [*earlier.cohorts]
    health, folder = before.health, tempfile.TemporaryDirectory()
    path = Path(folder.name, _STORE)
    with contextlib.ExitStack() as unless_needed:
        unless_needed.enter_context(folder)
        if before.folder:
            shutil.copytree(before.folder.name, folder.name, dirs_exist_ok=True)
        with contextlib.closing(ClientStore(path, before.done)) as store:
            last = before.done + rounds
            store.check_room(federation.expected_visitors(last), process.client_state_bytes)
            for client, leaves in before.held.items():
                store.put(client, leaves)
            loop = Rounds(process, federation, store, keys, earlier.state, before.done)
            for finished in loop.until(last):
                loop.commit(finished)
                metrics.append(finished.output.metrics)
                cohorts.append([before.ids[client] for client in finished.clients])
                health = divergence.updated(health, metrics[-1])
                divergence.check(health, finished.number)
                if on_round:
                    on_round(finished.number, loop.state, metrics[-1])
            held, is_needed = store.held(), store.count() > 0
            store.forget_before(last)  # which also commits the file, for a later copy
        if is_needed:
            unless_needed.pop_all()
    progress = _Progress(before.ids, before.seed, last, health, held, folder if is_needed else None)
    return Simulation(server_state.model_of(loop.state), metrics, cohorts, loop.state, progress)
