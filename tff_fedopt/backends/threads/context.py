"""The CPU backend: TFF computations run in this process, a client to a thread."""

import os
from typing import Any

import tensorflow_federated as tff

from tff_fedopt.backends.compiled import ByComputation
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.threads.cohort import Workers
from tff_fedopt.backends.threads.program import Program
from tff_fedopt.support import checks


class ThreadsContext(tff.framework.SyncContext):
    """Runs any TFF computation. Results do not depend on the number of threads.

    Args:
      threads: how many clients run at once; by default, one for each available core.
      seed: fixes the random ops that have no seed of their own.
      default_num_clients: for a computation that has no argument at the clients.
    """

    name = "threads"

    def __init__(
        self, threads: int | None = None, seed: int | None = None, default_num_clients: int = 0
    ):
        threads = len(os.sched_getaffinity(0)) if threads is None else threads
        checks.at_least(1, threads=threads)
        checks.at_least(0, default_num_clients=default_num_clients)
        self._default_num_clients = default_num_clients
        self.device, self.keys = f"CPU, {threads} at once", Keys(seed)
        self._workers, self._programs = Workers(threads), ByComputation(self._program_of)

    def _program_of(self, computation: tff.Computation) -> Program:
        return Program(computation)

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        return self._programs[comp].run(arg, self._workers, self.keys, self._default_num_clients)
