"""A backend for `tff.program`, which awaits its computations."""

from typing import Any

import tensorflow_federated as tff


class AsyncContext(tff.framework.AsyncContext):
    """Runs each call in the event loop's thread, so that no timing reorders a seed's draws."""

    def __init__(self, context: tff.framework.SyncContext):
        self._context = context

    async def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        return self._context.invoke(comp, arg)
