"""FedProx (Li et al., 2020)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tff_fedopt import checks, tensors
from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Tensors


@dataclasses.dataclass(frozen=True)
class Proximal(Correction):
    """Adds `strength / 2 * |y - x|^2` to the client's objective, but not to the reported loss."""

    strength: float
    name = "proximal"

    def __post_init__(self) -> None:
        checks.not_negative(proximal_strength=self.strength)

    def hparams(self) -> dict[str, float]:
        return {"proximal_strength": self.strength}

    def damping(self, hparams: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return hparams["proximal_strength"]

    def start(self, client: Client) -> Any:
        return client.server_weights, self.damping(client.hparams)

    def correct(self, memory: Any, step: LocalStep) -> Tensors:
        server_weights, strength = memory
        drift = tensors.each(tf.subtract, step.weights, server_weights)
        return tensors.each(tf.add, step.gradients, tensors.scale(drift, strength))
