"""Choosing an execution context."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import tensorflow_federated as tff

from tff_fedopt.backends import gpus
from tff_fedopt.backends.asynchronous import AsyncContext
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.stock import StockContext
from tff_fedopt.backends.threads.context import ThreadsContext
from tff_fedopt.support import checks


def create_context(
    backend: str = "auto",
    *,
    threads: int | None = None,
    seed: int | None = None,
    default_num_clients: int = 0,
    cluster: Any = None,
) -> Any:
    checks.one_of(("auto", "threads", "xla", "stock"), backend=backend)
    if cluster:
        from tff_fedopt.backends.cluster.context import ClusterContext

        checks.one_of(("auto", "threads"), **{"backend, on a cluster,": backend})
        return ClusterContext(cluster, threads, seed, default_num_clients)
    if backend == "stock":
        return _stock_context(default_num_clients)
    host = ThreadsContext(threads, seed, default_num_clients)
    if backend == "xla" or (backend == "auto" and _has_gpu()):
        from tff_fedopt.backends.xla.context import XlaContext

        return XlaContext(host, fall_back=backend == "auto")
    return host


def _has_gpu() -> bool:
    return bool(gpus.usable()) and gpus.jax_devices()[0].platform == "gpu"


def set_execution_context(
    backend: str = "auto",
    *,
    threads: int | None = None,
    seed: int | None = None,
    default_num_clients: int = 0,
    cluster: Any = None,
) -> None:
    """Runs every later TFF computation of this thread on one of our backends.

    Args:
      backend: `threads`, `xla`, `stock` (TFF's own runtime), or `auto`: `xla` if there is a GPU.
      threads: how many clients run at once; by default, one for each available core.
      seed: fixes the random ops that have no seed of their own, such as the dropout of a stock
        `tff.learning` algorithm. Leave it out for noise that must be unpredictable.
      default_num_clients: how many clients a computation has if no argument of it is at the
        clients, as with `tff.federated_eval`.
      cluster: a `distributed.Client`, whose workers then share the clients, on `threads` each.

    Example:
      >>> tff_fedopt.set_execution_context("threads", threads=2)
    """
    tff.framework.set_default_context(
        create_context(
            backend,
            threads=threads,
            seed=seed,
            default_num_clients=default_num_clients,
            cluster=cluster,
        )
    )


def create_async_context(
    backend: str = "auto",
    *,
    threads: int | None = None,
    seed: int | None = None,
    default_num_clients: int = 0,
) -> tff.framework.AsyncContext:
    """A backend to give `tff.program.NativeFederatedContext`.

    Args:
      backend: as for `set_execution_context`.
      threads: likewise.
      seed: likewise.
      default_num_clients: likewise.

    Example:
      >>> context = tff.program.NativeFederatedContext(tff_fedopt.create_async_context())
    """
    return AsyncContext(
        create_context(backend, threads=threads, seed=seed, default_num_clients=default_num_clients)
    )


@contextlib.contextmanager
def using(backend: str | None) -> Iterator[Any]:
    """Installs `backend` for a block; `None` keeps a context of ours, and otherwise is `auto`."""
    stack = tff.framework.get_context_stack()
    context = stack.current
    if backend or not isinstance(getattr(context, "keys", None), Keys):
        context = _shared_context(backend or "auto")
    with stack.install(context):
        yield context


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """For a block that sets a context of its own."""
    before = tff.framework.get_context_stack().current
    try:
        yield
    finally:
        tff.framework.set_default_context(before)


_stock_context = functools.cache(StockContext)  # one worker process is enough
_shared_context = functools.cache(create_context)  # keeps compiled computations between calls
