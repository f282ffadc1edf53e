"""Performs trials on Dask workers."""

import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tqdm

from tff_fedopt.backends import gpus
from tff_fedopt.errors import InputError
from tff_fedopt.studies import sources
from tff_fedopt.studies.trial import Trial, stop_trial

type Perform = Callable[..., list[dict[str, Any]]]
"""From trials, and `Trial.perform`'s options, to their results."""
_CONNECT_SECONDS = 15
_STOP_SECONDS = 10
_SHARE = "XLA_PYTHON_CLIENT_MEM_FRACTION"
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
                on_gpus = any(t.settings.backend in ("auto", "xla") for t in pending)
                environments = worker_environments(workers, gpus.usable() if on_gpus else [])
                clients.append(_connect(scheduler, environments, cleanup))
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


def worker_environments(workers: int | None, cards: Sequence[str]) -> list[dict[str, str]]:
    """One for each local worker. Those that share a card share what JAX would claim of it."""
    workers = workers or len(cards) or len(os.sched_getaffinity(0))
    own = list(itertools.islice(itertools.cycle(cards), workers))
    return [
        {
            "CUDA_VISIBLE_DEVICES": card,
            _SHARE: f"{float(os.getenv(_SHARE, 0.75)) / own.count(card):.3f}",
        }
        for card in own
    ] or [{}] * workers


def _connect(
    scheduler: str | None, environments: list[dict[str, str]], cleanup: contextlib.ExitStack
) -> Any:
    import distributed

    logging.getLogger("distributed").setLevel(logging.ERROR)
    address = scheduler or cleanup.enter_context(_local_cluster(environments))
    try:
        return cleanup.enter_context(
            distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        )
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None


def _local_cluster(environments: list[dict[str, str]]) -> Any:
    import dask
    import distributed

    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    specs = {}
    for number, environment in enumerate(environments):
        options = {
            "nthreads": 1,
            "memory_limit": 0,
            "env": environment,
            "preload": [_WORKER_START],
            "silence_logs": logging.ERROR,
        }
        specs[number] = {"cls": distributed.Nanny, "options": loopback | options}
    scheduler = {"cls": distributed.Scheduler, "options": loopback | {"port": 0}}
    # Dask's default has malloc return each large array to the system, and fault it in again.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        return distributed.SpecCluster(specs, scheduler, silence_logs=logging.ERROR)
