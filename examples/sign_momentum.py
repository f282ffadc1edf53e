"""A server optimizer: each weight moves by the rate, against the sign of its momentum.

tff-fedopt compare --task=digits --algorithms=fedadam,examples/sign_momentum.py:sign_momentum
"""

import tensorflow as tf

from tff_fedopt.optimizers import Elementwise


def sign_momentum(learning_rate=0.01, decay=0.9):
    def rule(weight, gradient, *, step, learning_rate, decay, momentum):
        momentum = decay * momentum + (1 - decay) * gradient
        return weight - learning_rate * tf.sign(momentum), momentum

    hparams = {"learning_rate": learning_rate, "decay": decay}
    return Elementwise(rule, hparams, slots={"momentum": 0.0})
