"""SCAFFOLD (Karimireddy et al., 2020)."""

import tensorflow as tf

from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Server
from tff_fedopt.support import checks, tensors
from tff_fedopt.support.tensors import Tensors


class Scaffold(Correction):
    """Steps along `g - c_i + c`, where `c` is the population-weighted mean of all `c_i`.

    Option 1 sets `c_i` to the client's full gradient at the server's weights, in an extra pass.
    Option 2 sets it to `c_i - c + (x - y) / path_length`, the mean gradient along the way. The
    paper divides by steps times rate, which is the path length of plain SGD; with momentum that
    divisor diverges.

    Karimireddy et al., 2020: https://arxiv.org/abs/1910.06378

    Args:
      option: 1 or 2.

    Example:
      >>> corrections = [tff_fedopt.client_work.Scaffold(option=1)]
    """

    name = "scaffold"
    reduces_variance = True

    def __init__(self, option: int = 2):
        checks.one_of((1, 2), scaffold_option=option)
        self.needs_full_gradient = option == 1
        self.needs_path_length = option == 2

    @property
    def adds_memory(self) -> bool:
        return type(self).correct is Scaffold.correct

    def server_state(self, specs: list[tf.TensorSpec]) -> Tensors:
        return tensors.zeros(specs)

    def client_state(self, specs: list[tf.TensorSpec]) -> Tensors:
        return tensors.zeros(specs)

    def start(self, client: Client) -> Tensors:
        return tensors.each(tf.subtract, client.server.state, client.state)

    def correct(self, memory: Tensors, step: LocalStep) -> Tensors:
        return tensors.each(tf.add, step.gradients, memory)

    def finish(self, client: Client, outcome: Outcome) -> tuple[Tensors, Tensors]:
        variate = client.full_gradient
        if self.needs_path_length:
            mean_step = tensors.divide(outcome.update, outcome.path_length)
            variate = tensors.each(tf.subtract, mean_step, self.start(client))
            moved = tf.not_equal(outcome.path_length, 0)  # a schedule may start at rate zero
            variate = tensors.select(moved, variate, client.state)
        change = tensors.each(tf.subtract, variate, client.state)
        # Weights within the cohort would let c drift from the mean of all c_i, and bias the limit.
        return variate, tensors.scale(change, client.population_weight)

    def update_server(self, server: Server, message_sum: Tensors) -> Tensors:
        return tensors.each(tf.add, server.state, message_sum)
