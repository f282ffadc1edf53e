"""The context that TFF starts with."""

from typing import Any

import tensorflow_federated as tff


class DefaultContext(tff.framework.SyncContext):
    """The `auto` backend, which is chosen only once a computation is called."""

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        from tff_fedopt.backends import contexts

        with contexts.using("auto") as context:
            return context.invoke(comp, arg)
