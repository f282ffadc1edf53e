"""Mime and MimeLite (Karimireddy et al., 2021)."""

import dataclasses
from typing import Any

import tensorflow as tf

from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Server
from tff_fedopt.optimizers import Optimizer, check_optimizer
from tff_fedopt.support import tensors
from tff_fedopt.support.tensors import Tensors


@dataclasses.dataclass(frozen=True)
class MimeLite(Correction):
    """Clients step as `base` would from the server's state of it, which they do not advance.

    The server advances it with the cohort's mean full gradient at its own weights, so its moments
    are those of true gradients. The client's rate multiplies `base`'s, which is usually 1.

    Karimireddy et al., 2021: https://arxiv.org/abs/2008.03606

    Args:
      base: any `tff.learning.optimizers.Optimizer`.

    Example:
      >>> corrections = [tff_fedopt.client_work.MimeLite(tff_fedopt.optimizers.sgd(1.0, 0.9))]
    """

    base: Optimizer
    name = "mime"
    needs_full_gradient = True
    rescales = True

    def __post_init__(self) -> None:
        check_optimizer("base_optimizer", self.base)

    def server_state(self, specs: list[tf.TensorSpec]) -> Any:
        return self.base.initialize(specs)

    def start(self, client: Client) -> Any:
        return client.server.state

    def correct(self, memory: Any, step: LocalStep) -> Tensors:
        _, moved = self.base.next(memory, tensors.each(tf.zeros_like, step.weights), step.gradients)
        return tensors.each(tf.negative, moved)

    def finish(self, client: Client, outcome: Outcome) -> tuple[Any, Any]:
        return (), (tensors.scale(client.full_gradient, outcome.weight), outcome.weight)

    def update_server(self, server: Server, message_sum: Any) -> Any:
        gradient = tensors.divide(*message_sum)
        return self.base.next(server.state, tensors.each(tf.zeros_like, gradient), gradient)[0]


class Mime(MimeLite):
    """MimeLite on `gradient(y) - gradient(x) + c`, with `c` the cohort's mean full gradient.

    Karimireddy et al., 2021: https://arxiv.org/abs/2008.03606

    Args:
      base: any `tff.learning.optimizers.Optimizer`.

    Example:
      >>> corrections = [tff_fedopt.client_work.Mime(tff_fedopt.optimizers.sgd(1.0, 0.9))]
    """

    needs_cohort_gradient = True
    reduces_variance = True

    def start(self, client: Client) -> Any:
        return super().start(client), client.server_weights, client.cohort_gradient

    def correct(self, memory: Any, step: LocalStep) -> Tensors:
        state, server_weights, cohort_gradient = memory
        at_server = step.gradients_at(server_weights)
        gradients = tensors.each(
            lambda y, x, c: y - x + c, step.gradients, at_server, cohort_gradient
        )
        return super().correct(state, step._replace(gradients=gradients))
