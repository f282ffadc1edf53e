"""The interface by which FedProx, SCAFFOLD, Mime and your own rules change local training."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from tff_fedopt.support.tensors import Tensors


class Server(NamedTuple):
    """What a correction has at the server, and so at every client."""

    hparams: Mapping[str, tf.Tensor]
    state: Any


class Client(NamedTuple):
    """What a correction knows of its client at the start of a round."""

    server_weights: Tensors
    server: Server
    state: Any
    population_weight: tf.Tensor
    """The client's share of all clients' weight. Zero unless some correction has client state."""
    full_gradient: Tensors
    """Of the client's loss at the server's weights. Needs `needs_full_gradient`."""
    cohort_gradient: Tensors
    """The weighted mean of those over the cohort. Needs `needs_cohort_gradient`."""


class LocalStep(NamedTuple):
    weights: Tensors
    gradients: Tensors
    """At `weights`, on this step's batch, after any earlier correction."""
    gradients_at: Callable[[Tensors], Tensors]
    """On the same batch, with the same dropout, at other weights."""
    rows_of: Callable[[Tensors], Tensors] = list
    """Cuts other weights as `weights` and `gradients` are cut, if `moves_idle_rows` is false."""


class Outcome(NamedTuple):
    update: Tensors
    """The server's weights minus the client's."""
    weight: tf.Tensor
    loss: tf.Tensor
    """The mean over its steps."""
    path_length: tf.Tensor
    """How far a constant gradient of 1 would have moved a weight. Needs `needs_path_length`."""


class Correction:
    """Changes the gradients of local steps. Override what you need; all of it is TensorFlow code.

    `specs` describes the trainable weights. A client that is left out of a round keeps its state
    and sends no message.

    Example:
      >>> class Halved(tff_fedopt.client_work.Correction):
      ...     name = "halved"
      ...     def correct(self, memory, step):
      ...         return [gradient / 2 for gradient in step.gradients]
    """

    name: ClassVar[str]
    """The key of this correction in the process's state and metrics."""
    needs_full_gradient = False
    needs_cohort_gradient = False
    needs_path_length = False
    reduces_variance = False
    """It swaps the client's mean gradient for a global one, which can be done only once."""
    rescales = False
    """What it returns is no longer a gradient, so it is applied last."""
    only_measures = False
    """Its messages change nothing, so a private run may have them."""

    @property
    def is_sent(self) -> bool:
        """Whether its messages and the server's state count as traffic."""
        return not self.only_measures

    @property
    def moves_idle_rows(self) -> bool:
        """If not, `correct` may be given only those rows of an embedding that had a gradient."""
        return True

    @property
    def adds_memory(self) -> bool:
        """Whether `correct` only adds `memory` to the gradients, so that it can be done later."""
        return False

    def hparams(self) -> dict[str, float]:
        """Numbers that `set_hparams` can change."""
        return {}

    def server_state(self, specs: list[tf.TensorSpec]) -> Any:
        """What the server keeps, and sends to each client."""
        return ()

    def client_state(self, specs: list[tf.TensorSpec]) -> Any:
        """What a client keeps between the rounds that it takes part in."""
        return ()

    def damping(self, server: Server) -> tf.Tensor | float:
        """The multiple of `weights - server_weights` that this adds, which shortens the path."""
        return 0.0

    def start(self, client: Client) -> Any:
        """The `memory` that each step is given."""
        return ()

    def correct(self, memory: Any, step: LocalStep) -> Tensors:
        return step.gradients

    def finish(self, client: Client, outcome: Outcome) -> tuple[Any, Any]:
        """The client's new state, and a message for the server."""
        return client.state, ()

    def update_server(self, server: Server, message_sum: Any) -> Any:
        """The server's new state."""
        return server.state

    def correct_update(self, server: Server, update: Tensors) -> Tensors:
        """What the server's optimizer gets for the mean update. `server` has its new state."""
        return update

    def measure(self, server: Server, message_sum: Any) -> dict[str, tf.Tensor]:
        """Numbers for the round's metrics."""
        return {}
