"""How much each client counts."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.support import checks

type ClientWeighting = str | tff.learning.ClientWeighting | Callable[[Any], tf.Tensor]
"""`examples`, `tokens`, `uniform`, or a function from a batch to its weight."""


@dataclasses.dataclass(frozen=True)
class Weighting:
    count: Callable[[Any], tf.Tensor]
    uniform: bool = False

    def of_batch(self, batch: Any) -> tf.Tensor:
        return tf.cast(self.count(batch), tf.float64)  # float32 stops counting at 2**24

    def of_client(self, total: tf.Tensor) -> tf.Tensor:
        return tf.cast(total > 0 if self.uniform else total, tf.float32)


def _examples(batch: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(batch)[0])[0]


def _tokens(batch: Any) -> tf.Tensor:
    """Labels other than 0, which is padding."""
    return tf.math.count_nonzero(batch["y"] if isinstance(batch, Mapping) else batch[1])


BY_NAME = {
    "examples": Weighting(_examples),
    "tokens": Weighting(_tokens),
    "uniform": Weighting(_examples, uniform=True),
}


def weighting_of(choice: ClientWeighting) -> Weighting:
    if isinstance(choice, tff.learning.ClientWeighting):
        choice = "uniform" if choice is tff.learning.ClientWeighting.UNIFORM else "examples"
    if callable(choice):
        return Weighting(choice)
    checks.one_of(BY_NAME, client_weighting=choice)
    return BY_NAME[choice]
