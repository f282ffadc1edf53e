"""TFF's own runtime, as a reference."""

import atexit
from typing import Any

import psutil
import tensorflow_federated as tff

from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.threads import feeding
from tff_fedopt.data.batches import Batches


class StockContext(tff.framework.SyncContext):
    """Runs computations in TFF's worker process, and ends that process at exit."""

    name, device = "stock", "CPU, in TFF's worker process"

    def __init__(self, default_num_clients: int) -> None:
        self._context = tff.backends.native.create_sync_local_cpp_execution_context(
            default_num_clients=default_num_clients
        )
        self.keys = Keys()  # unused: TFF's runtime draws its own random numbers
        self._workers: set[psutil.Process] = set()
        atexit.register(_end, self._workers)

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        before = set(psutil.Process().children())
        try:
            return self._context.invoke(comp, _with_datasets(arg))
        finally:
            self._workers |= set(psutil.Process().children()) - before


def _with_datasets(value: Any) -> Any:
    if isinstance(value, Batches):
        return feeding.as_dataset(value)
    if isinstance(value, tff.structure.Struct):
        pairs = tff.structure.to_elements(value)
        return tff.structure.Struct([(name, _with_datasets(member)) for name, member in pairs])
    if type(value) in (list, tuple):
        return type(value)(map(_with_datasets, value))
    return value


def _end(workers: set[psutil.Process]) -> None:
    for worker in workers:
        if worker.is_running():
            worker.kill()
