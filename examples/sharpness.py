"""A client correction: each step takes its gradient a little way uphill, to favour flat minima.

tff-fedopt compare --task=digits --algorithms=fedadam,fedadam+examples/sharpness.py:Sharpness
"""

import tensorflow as tf

from tff_fedopt.client_work import Correction


class Sharpness(Correction):
    name = "sharpness"

    def __init__(self, radius=0.05):
        self.radius = radius

    def correct(self, memory, step):
        scale = tf.math.divide_no_nan(self.radius, tf.linalg.global_norm(step.gradients))
        pairs = zip(step.weights, step.gradients, strict=True)
        return step.gradients_at([weight + scale * gradient for weight, gradient in pairs])
