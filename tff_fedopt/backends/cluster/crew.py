"""Gets each job done by a worker, whichever of them are lost meanwhile."""

import collections
import contextlib
import pickle
import queue
import warnings
from collections.abc import Mapping, Sequence

import distributed
import numpy as np

from tff_fedopt.backends.cluster import worker

_WAIT_SECONDS = 300
_POLL_SECONDS, _FETCH_SECONDS = 1, 30
_MOST_LOSSES = 3


class Crew:
    """Attributes: `traffic` has the bytes `sent` to workers and `received` from them so far."""

    def __init__(self, client: distributed.Client):
        self._client = client
        self.traffic: collections.Counter[str] = collections.Counter()

    def addresses(self) -> list[str]:
        while not (found := self._client.nthreads()):
            try:
                self._client.wait_for_workers(1, _WAIT_SECONDS)
            except TimeoutError:
                raise OSError(f"The scheduler has had no worker for {_WAIT_SECONDS} s.") from None
        return sorted(found)

    def answers(
        self, jobs: list[worker.Job], addresses: Sequence[str], lasting: Mapping[str, np.ndarray]
    ) -> list[worker.Answer]:
        """Each job goes to its address. A worker that lacks some of `lasting` asks for them."""
        places, losses = list(addresses), [0] * len(jobs)
        running: dict[distributed.Future, int] = {}
        ended: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()
        ready: set[distributed.Future] = set()
        answers: dict[int, worker.Answer] = {}

        def submit(number: int) -> None:
            self.traffic["sent"] += len(message := pickle.dumps(jobs[number]))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of its size
                future = self._client.submit(
                    worker.perform, message, pure=False, workers=[places[number]]
                )
            running[future] = number
            future.add_done_callback(ended.put)

        # Dask can leave a lost worker's task waiting for it, even where other workers are allowed.
        def move_the_stranded() -> None:
            alive = self.addresses()
            for future in [f for f, number in running.items() if places[number] not in alive]:
                future.cancel()
                losses[number := running.pop(future)] += 1
                if losses[number] == _MOST_LOSSES:
                    raise OSError(
                        f"{_MOST_LOSSES} workers in turn died on the same clients, perhaps for "
                        "want of memory."
                    )
                busy = [places[other] for other in running.values()]
                places[number] = min(alive, key=busy.count)
                submit(number)

        for number in range(len(jobs)):
            submit(number)
        while running:
            with contextlib.suppress(queue.Empty):
                ready.add(ended.get(timeout=_POLL_SECONDS))
            ready.intersection_update(running)
            if not ready:
                move_the_stranded()
            for future in list(ready):
                try:
                    reply = future.result(_FETCH_SECONDS)
                except TimeoutError:  # its worker was lost before it handed the result over
                    move_the_stranded()
                    continue
                self.traffic["received"] += len(reply)
                answers[number := running.pop(future)] = pickle.loads(reply)
                if missing := answers[number].missing:
                    supplies = jobs[number].supplies | {token: lasting[token] for token in missing}
                    jobs[number] = jobs[number]._replace(supplies=supplies)
                    submit(number)
        return [answers[number] for number in range(len(jobs))]
