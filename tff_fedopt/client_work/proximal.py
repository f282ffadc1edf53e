"""FedProx (Li et al., 2020)."""

import dataclasses
from collections import OrderedDict
from typing import Any

import tensorflow as tf

from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Server
from tff_fedopt.support import checks, tensors
from tff_fedopt.support.tensors import Tensors


@dataclasses.dataclass(frozen=True)
class Proximal(Correction):
    """Adds `strength / 2 * |y - x|^2` to the client's objective, but not to the reported loss.

    Li et al., 2020: https://arxiv.org/abs/1812.06127

    Args:
      strength: the paper's mu.

    Example:
      >>> corrections = [tff_fedopt.client_work.Proximal(0.01)]
    """

    strength: float
    name = "proximal"

    def __post_init__(self) -> None:
        checks.not_negative(proximal_strength=self.strength)

    @property
    def moves_idle_rows(self) -> bool:
        return type(self).correct is not Proximal.correct  # a subclass's own rule may

    def hparams(self) -> dict[str, float]:
        return {"proximal_strength": self.strength}

    def damping(self, server: Server) -> tf.Tensor:
        return server.hparams["proximal_strength"]

    def start(self, client: Client) -> Any:
        return client.server_weights, self.damping(client.server)

    def correct(self, memory: Any, step: LocalStep) -> Tensors:
        server_weights, strength = memory
        drift = tensors.each(tf.subtract, step.weights, step.rows_of(server_weights))
        return tensors.each(tf.add, step.gradients, tensors.scale(drift, strength))


@dataclasses.dataclass(frozen=True)
class AdaptiveProximal(Proximal):
    """Raises the strength by `step` when the loss rises; lowers it after `patience` falls in a row.

    The loss is the cohort's weighted mean training loss. The strength stays at zero or above.

    Li et al., 2020: https://arxiv.org/abs/1812.06127

    Args:
      strength: the first mu.
      step: by how much it changes.
      patience: the falls in a row that lower it.

    Example:
      >>> corrections = [tff_fedopt.client_work.AdaptiveProximal(0.0, step=0.1)]
    """

    step: float = 0.1
    patience: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive(step=self.step)
        checks.at_least(1, patience=self.patience)

    def server_state(self, specs: list[tf.TensorSpec]) -> Any:
        return OrderedDict(offset=0.0, loss=0.0, falls=-1)  # -1: there is no loss to compare with

    def damping(self, server: Server) -> tf.Tensor:
        return tf.maximum(super().damping(server) + server.state["offset"], 0)

    def finish(self, client: Client, outcome: Outcome) -> tuple[Any, Any]:
        return (), (outcome.weight * outcome.loss, outcome.weight)

    def update_server(self, server: Server, message_sum: Any) -> Any:
        loss, state = tensors.divide(*message_sum), server.state
        compared = state["falls"] >= 0
        falls = tf.where(compared & (loss < state["loss"]), state["falls"] + 1, 0)
        change = tf.cast(compared & (loss > state["loss"]), tf.float32) - tf.cast(
            falls >= self.patience, tf.float32
        )
        offset = tf.maximum(state["offset"] + self.step * change, -super().damping(server))
        return OrderedDict(offset=offset, loss=loss, falls=falls % self.patience)

    def measure(self, server: Server, message_sum: Any) -> dict[str, tf.Tensor]:
        return {"strength": self.damping(server)}
