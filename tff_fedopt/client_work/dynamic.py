"""FedDyn."""

import dataclasses
from typing import Any

import tensorflow as tf

from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Server
from tff_fedopt.support import checks, tensors
from tff_fedopt.support.tensors import Tensors


@dataclasses.dataclass(frozen=True)
class FedDyn(Correction):
    """Steps along `gradient - h_i + alpha (y - x)`, and then adds `alpha (x - y)` to `h_i`.

    The server keeps `h`, the population-weighted mean of all `h_i`, and adds `h / alpha` to `g`.

    Acar et al., 2021: https://arxiv.org/abs/2111.04263

    Args:
      alpha: the strength of the regulariser.

    Example:
      >>> corrections = [tff_fedopt.client_work.FedDyn(0.1)]
    """

    alpha: float
    name = "feddyn"
    reduces_variance = True
    is_sent = False  # no client reads `h`, and a real server would work it out from the updates

    def __post_init__(self) -> None:
        checks.positive(feddyn_alpha=self.alpha)

    def hparams(self) -> dict[str, float]:
        return {"feddyn_alpha": self.alpha}

    def server_state(self, specs: list[tf.TensorSpec]) -> Tensors:
        return tensors.zeros(specs)

    def client_state(self, specs: list[tf.TensorSpec]) -> Tensors:
        return tensors.zeros(specs)

    def damping(self, server: Server) -> tf.Tensor:
        return server.hparams["feddyn_alpha"]

    def start(self, client: Client) -> Any:
        return client.server_weights, client.state, self.damping(client.server)

    def correct(self, memory: Any, step: LocalStep) -> Tensors:
        server_weights, own, alpha = memory
        pull = tensors.scale(tensors.each(tf.subtract, step.weights, server_weights), alpha)
        return tensors.each(lambda g, h, p: g - h + p, step.gradients, own, pull)

    def finish(self, client: Client, outcome: Outcome) -> tuple[Tensors, Tensors]:
        change = tensors.scale(outcome.update, self.damping(client.server))
        share = tensors.scale(change, client.population_weight)
        return tensors.each(tf.add, client.state, change), share

    def update_server(self, server: Server, message_sum: Tensors) -> Tensors:
        return tensors.each(tf.add, server.state, message_sum)

    def correct_update(self, server: Server, update: Tensors) -> Tensors:
        return tensors.each(tf.add, update, tensors.divide(server.state, self.damping(server)))
