"""Measures of how much a round's clients disagree. They cost a pass over each client's data."""

from typing import Any

import tensorflow as tf

from tff_fedopt.client_work.corrections import Client, Correction, Outcome, Server
from tff_fedopt.support import tensors


class Diagnostics(Correction):
    """With weighted means over the cohort:

    - `client_drift`: the root mean square distance of a client's model from their mean.
    - `gradient_dissimilarity`: the mean of `|g_i - g|^2`, for full gradients at the server's model.
    - `gradient_norm`: `|g|`.
    """

    name = "diagnostics"
    needs_full_gradient = True
    only_measures = True

    def finish(self, client: Client, outcome: Outcome) -> tuple[Any, Any]:
        # A variance is a small difference of large sums, so these are in float64.
        vectors = [tensors.widened(outcome.update), tensors.widened(client.full_gradient)]
        moments = [(vector, tensors.squared_norm(vector)) for vector in vectors]
        return (), (tensors.scale(moments, outcome.weight), outcome.weight)

    def measure(self, server: Server, message_sum: Any) -> dict[str, tf.Tensor]:
        moments = tensors.divide(*message_sum)
        drift, dissimilarity = (
            tf.maximum(square - tensors.squared_norm(mean), 0) for mean, square in moments
        )
        return {
            "client_drift": tf.sqrt(drift),
            "gradient_dissimilarity": dissimilarity,
            "gradient_norm": tf.sqrt(tensors.squared_norm(moments[1][0])),
        }
