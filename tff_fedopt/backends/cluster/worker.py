"""A worker's part of a pass over the cohort. A scheduler imports this too, so TFF loads late."""

import dataclasses
import os
import pickle
import threading
import weakref
from typing import Any, NamedTuple

import cachetools
import numpy as np

from tff_fedopt.support import aligned
from tff_fedopt.support.installation import import_tff

_PROGRAMS_KEPT = 8


class Lasting(NamedTuple):
    """Stands for an array that does not change between rounds, which a worker gets only once."""

    token: str


class Job(NamedTuple):
    """Attributes:
    program: the token of a serialised computation.
    shared: by their places among the stage's inputs, those that are the same for all clients.
    clients: for each, its leaf of the tree, its key, and its other inputs by place.
    supplies: the arrays behind tokens, for a worker that has said that it lacks them.
    """

    program: str
    stage: int
    threads: int | None
    shared: dict[int, Any]
    clients: list[tuple[str, np.ndarray, dict[int, Any]]]
    supplies: dict[str, np.ndarray]


class Answer(NamedTuple):
    missing: list[str]
    sums: dict[str, list[Any]]
    kept: list[list[Any]]


@dataclasses.dataclass
class _Held:
    program: Any
    arrays: list[np.ndarray]


_arrays: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()
_programs: cachetools.LRUCache[str, _Held] = cachetools.LRUCache(_PROGRAMS_KEPT)
_one_job = threading.Lock()  # each uses all the cores


def perform(message: bytes) -> bytes:
    """From a pickled `Job` to a pickled `Answer`, so that the scheduler need not open either."""
    import_tff()
    with _one_job:
        return pickle.dumps(_answer(pickle.loads(message)))


def _answer(job: Job) -> Answer:
    import tensorflow_federated as tff

    from tff_fedopt.backends.threads.program import Program
    from tff_fedopt.support.internals import of_tensorflow

    supplied = {token: aligned.read_only(array) for token, array in job.supplies.items()}
    _arrays.update(supplied)
    tokens = [job.program, *(v.token for v in job.shared.values() if isinstance(v, Lasting))]
    arrays = {token: _arrays.get(token) for token in tokens}
    if missing := [token for token, array in arrays.items() if array is None]:
        return Answer(missing, {}, [])
    if job.program not in _programs:
        proto = of_tensorflow.computation_proto(_arrays[job.program].tobytes())
        _programs[job.program] = _Held(Program(tff.framework.deserialize_computation(proto)), [])
    held = _programs[job.program]
    held.arrays = [_arrays[token] for token in tokens]
    shared = {
        place: _arrays[value.token] if isinstance(value, Lasting) else aligned.read_only(value)
        for place, value in job.shared.items()
    }
    return _run(held.program.stages[job.stage], job, shared)


def _run(runner: Any, job: Job, shared: dict[int, Any]) -> Answer:
    from tff_fedopt.backends.cluster.tree import PartialSums
    from tff_fedopt.data.batches import Batches

    stage, slots = runner.stage, runner.stage.cohort_inputs
    partial = PartialSums([slot.type.shape for slot in stage.terms])
    kept: list[list[Any]] = [[] for _ in job.clients]
    loading = threading.Lock()

    def loaded(value: Any) -> Any:
        if isinstance(value, Batches) and value.origin:
            with loading:
                return dataclasses.replace(value, arrays=value.origin())
        return value

    def work(number: int) -> dict[Any, Any]:
        _, key, own = job.clients[number]
        known = {slots[place]: loaded(value) for place, value in (shared | own).items()}
        made = runner.client(key, [known[slot] for slot in stage.client.inputs])
        return known | dict(zip(stage.client.outputs, made, strict=True))

    def take(number: int, known: dict[Any, Any]) -> None:
        partial.add(job.clients[number][0], [known[slot] for slot in stage.terms])
        kept[number] = [known[slot] for slot in stage.kept]

    threads = job.threads or len(os.sched_getaffinity(0))
    _workers(threads).run([0] * len(job.clients), work, take, in_order=True)
    return Answer([], partial.sums, kept)


@cachetools.cached({})
def _workers(threads: int) -> Any:
    from tff_fedopt.backends.threads.cohort import Workers

    return Workers(threads)
