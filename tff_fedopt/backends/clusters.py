"""Dask clusters: a user's, or one of local processes that listen on the loopback address only."""

import contextlib
import itertools
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tff_fedopt.errors import InputError

_CONNECT_SECONDS = 15
_SHARE = "XLA_PYTHON_CLIENT_MEM_FRACTION"
# Ctrl-C reaches local workers too, but it is for the driver to stop them, after a checkpoint.
# TensorFlow's functions that are still cached at exit fail, harmlessly, as its modules unload, and
# so does a heartbeat while the scheduler closes.
_WORKER_START = """import atexit, logging, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
atexit.register(setattr, sys, "unraisablehook", lambda _: None)
logging.basicConfig(format="%(message)s")
logging.getLogger("distributed.worker").addFilter(lambda record: "heartbeat" not in str(record.msg))
"""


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


@contextlib.contextmanager
def connected(scheduler: str | None, environments: list[dict[str, str]]) -> Iterator[Any]:
    """A client of the cluster at `scheduler`, or of a local worker for each environment."""
    import distributed

    logging.getLogger("distributed").setLevel(logging.ERROR)
    with contextlib.ExitStack() as cleanup:
        if not scheduler:
            # A spawned process would otherwise run the user's script again, from the top.
            main = vars(sys.modules["__main__"])
            for name in main.keys() & {"__spec__", "__file__"}:
                cleanup.callback(main.__setitem__, name, main[name])
                main[name] = None
        address = scheduler or cleanup.enter_context(_local_cluster(environments))
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        yield cleanup.enter_context(client)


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
