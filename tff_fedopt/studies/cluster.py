"""Performs trials on Dask workers."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tqdm

from tff_fedopt.errors import InputError
from tff_fedopt.runtime import gpus
from tff_fedopt.studies import sources
from tff_fedopt.studies.trial import Trial, stop_trial

type Perform = Callable[..., list[dict[str, Any]]]
"""From trials, and `Trial.perform`'s options, to their results."""
_CONNECT_SECONDS = 15
_STOP_SECONDS = 10
# Ctrl-C reaches local workers too, but it is for the driver to stop them, after a checkpoint.
# TensorFlow's functions that are still cached at exit fail, harmlessly, as its modules unload.
_WORKER_START = """import atexit, logging, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
atexit.register(setattr, sys, "unraisablehook", lambda _: None)
logging.basicConfig(format="%(message)s")
"""


@contextlib.contextmanager
def performer(scheduler: str | None, workers: int | None) -> Iterator[Perform]:
    """On the cluster at `scheduler`, or on local workers, which start when first needed."""
    with contextlib.ExitStack() as cleanup:
        clients: list[Any] = []

        def perform(trials: Sequence[Trial], *, save_model: bool = False) -> list[dict[str, Any]]:
            for trial in {sources.places(t.settings): t for t in trials}.values():
                sources.checked(trial.settings, trial.folder)
            pending = [t for t in trials if not t.result() or (save_model and _lacks_model(t))]
            if pending and not clients:
                clients.append(_connect(scheduler, workers, cleanup))
            if pending:
                _wait_for(clients[0], pending, save_model, local=not scheduler)
            results = [trial.result() for trial in trials]
            if None in results:
                raise InputError(
                    f"The workers do not write to the same {trials[0].folder} as this machine."
                )
            return [result for result in results if result]

        yield perform


def _lacks_model(trial: Trial) -> bool:
    finished = (trial.result() or {}).get("status") == "finished"
    return finished and not (trial.outputs.results / "model.keras").exists()


def _wait_for(client: Any, trials: Sequence[Trial], save_model: bool, *, local: bool) -> None:
    import distributed

    busy = min(len(client.nthreads()) or 1, len(trials))  # local ones share this machine's cores
    threads = max(1, len(os.sched_getaffinity(0)) // busy) if local else None
    perform = functools.partial(Trial.perform, save_model=save_model, threads=threads)
    futures = [
        client.submit(perform, trial, pure=False, priority=-order)
        for order, trial in enumerate(trials)
    ]
    completed = distributed.as_completed(futures, loop=client.loop)
    try:
        for future in tqdm.tqdm(completed, total=len(futures), unit="trial", mininterval=1):
            future.result()
    except BaseException:
        client.cancel(futures)
        client.run(stop_trial, trials[0].folder, _STOP_SECONDS, on_error="ignore")
        raise


def _connect(scheduler: str | None, workers: int | None, cleanup: contextlib.ExitStack) -> Any:
    import distributed

    logging.getLogger("distributed").setLevel(logging.ERROR)
    address = scheduler or cleanup.enter_context(_local_cluster(workers))
    try:
        return cleanup.enter_context(
            distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        )
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None


def _local_cluster(workers: int | None) -> Any:
    import distributed

    cards = gpus.usable()
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    specs = {}
    for number in range(workers or len(cards) or len(os.sched_getaffinity(0))):
        environment = {"CUDA_VISIBLE_DEVICES": cards[number % len(cards)]} if cards else {}
        options = {
            "nthreads": 1,
            "memory_limit": 0,
            "env": environment,
            "preload": [_WORKER_START],
            "silence_logs": logging.ERROR,
        }
        specs[number] = {"cls": distributed.Nanny, "options": loopback | options}
    scheduler = {"cls": distributed.Scheduler, "options": loopback | {"port": 0}}
    return distributed.SpecCluster(specs, scheduler, silence_logs=logging.ERROR)
