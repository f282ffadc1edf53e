"""Runs the trials that plans ask for: on Dask workers, or in this process."""

import collections
import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from tff_fedopt.backends import clusters, gpus
from tff_fedopt.errors import InputError
from tff_fedopt.studies import reuse, sources
from tff_fedopt.studies.trial import Trial, stop_trial
from tff_fedopt.support import plugins, progress
from tff_fedopt.support.installation import import_tff

type Plan[Outcome] = Generator[Sequence[Trial], list[dict[str, Any]], Outcome]
"""It yields trials, is sent their results, and in the end returns what it has found."""
type _Job = tuple[int | None, Trial, Callable[..., Any]]
_STOP_SECONDS = 10


@contextlib.contextmanager
def opened(scheduler: str | None, count: int | None) -> Iterator[Workers]:
    """Those at `scheduler`, or `count` local ones, which start when first needed."""
    with contextlib.ExitStack() as cleanup:
        yield Workers(scheduler, count, cleanup)


class Workers:
    def __init__(self, scheduler: str | None, count: int | None, cleanup: contextlib.ExitStack):
        self._scheduler, self._count, self._cleanup = scheduler, count, cleanup
        self._client: Any = None

    def run[Outcome](
        self, plans: Sequence[Plan[Outcome]], total: int | None = None
    ) -> list[Outcome]:
        """Each plan's outcome. `total` is the number of trials in all, if that is known."""
        outcomes: dict[int, Outcome] = {}
        batches: dict[int, Sequence[Trial]] = {}
        left: collections.Counter[int | None] = collections.Counter()

        def advance(number: int) -> list[_Job]:
            """Past all that has been run before."""
            while True:
                try:
                    batch = batches[number] = plans[number].send(_results(batches.get(number)))
                except StopIteration as end:
                    outcomes[number] = end.value
                    return []
                for trial in {sources.places(t.settings): t for t in batch}.values():
                    sources.checked(trial.settings, trial.folder)
                pending = [trial for trial in batch if not trial.is_done()]
                bar.update(len(batch) - len(pending))
                if pending:
                    left[number] = len(pending)
                    return [(number, trial, trial.perform) for trial in pending]

        def following(number: int | None) -> list[_Job]:
            left[number] -= 1
            bar.update(number is not None)
            return [] if number is None or left[number] else advance(number)

        with progress.bar(total=total, unit="trial", delay=1) as bar:
            jobs = [job for number in range(len(plans)) for job in advance(number)]
            kinds = {reuse.kind_of(trial.settings): trial for _, trial, _ in reversed(jobs)}
            if len(kinds) > 1:  # building each shows what is refused, before any has trained
                self._work([(None, trial, trial.check) for trial in kinds.values()], following)
            self._work(jobs, following)
        return [outcomes[number] for number in range(len(plans))]

    def _work(self, jobs: list[_Job], following: Callable[[int | None], list[_Job]]) -> None:
        """A plan's next jobs go first, so that the worker that traced its last one takes them."""
        queue = collections.deque(jobs)
        if queue and self._count == 0 and not self._scheduler:
            import_tff()
            from tff_fedopt.backends import contexts

            with contexts.restored():
                while queue:
                    number, _, call = queue.popleft()
                    call()
                    queue.extendleft(reversed(following(number)))
        if not queue:
            return
        client = self._connected([trial for _, trial, _ in jobs])
        executor = client.get_executor(pure=False)
        running: dict[concurrent.futures.Future[Any], int | None] = {}
        try:
            while queue or running:
                count = len(client.nthreads()) or 1
                busy = min(count, len(queue) + len(running))
                while queue and len(running) < count:
                    number, trial, call = queue.popleft()
                    running[executor.submit(self._portable(call, trial, busy))] = number
                for future in concurrent.futures.wait(running, 5, "FIRST_COMPLETED").done:
                    future.result()
                    queue.extendleft(reversed(following(running.pop(future))))
        except BaseException:
            executor.shutdown(wait=False)
            client.run(stop_trial, jobs[0][1].folder, _STOP_SECONDS, on_error="ignore")
            raise

    def _portable(self, call: Callable[..., Any], trial: Trial, busy: int) -> Callable[[], Any]:
        cores = len(os.sched_getaffinity(0))  # which local workers share
        threads = None if self._scheduler else max(1, cores // busy)
        objects = plugins.packed_objects(trial.settings.get("model"))
        return functools.partial(call, threads=threads, objects=objects)

    def _connected(self, trials: Sequence[Trial]) -> Any:
        if self._client is None:
            on_gpus = any(trial.settings.backend in ("auto", "xla") for trial in trials)
            local = clusters.worker_environments(self._count, gpus.usable() if on_gpus else [])
            self._client = self._cleanup.enter_context(clusters.connected(self._scheduler, local))
        return self._client


def _results(batch: Sequence[Trial] | None) -> Any:
    if batch is None:
        return None
    if None in (results := [trial.result() for trial in batch]):
        raise InputError(f"The workers do not write to the same {batch[0].folder} as this machine.")
    return results
