"""The context that TFF starts with."""

from typing import Any

import tensorflow_federated as tff


class DefaultContext(tff.framework.SyncContext):
    """The `auto` backend, which is chosen only once a computation is called."""

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        from tff_fedopt.runtime import backends  # it may be what is importing TFF now

        with backends.using("auto") as context:
            return context.invoke(comp, arg)
