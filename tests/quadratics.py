"""Three clients with losses h_i (x - e_i)^2 / 2, on which every algorithm has a closed form."""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

import tff_fedopt

SIZES = np.array([100, 60, 40])
P = SIZES / SIZES.sum()
E = np.array([-1.0, 2.0, 5.0])
H = np.array([1.0, 2.0, 0.5])
TAU = np.array([1, 4, 10])
RATE = 0.1


class HalfSquare(tf.keras.losses.Loss):
    def call(self, y_true, y_pred):
        return tf.square(y_true - y_pred) / 2


def model_fn():
    layer = tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", input_shape=(1,))
    spec = (tf.TensorSpec([None, 1]), tf.TensorSpec([None, 1]))
    return tff.learning.models.from_keras_model(tf.keras.Sequential([layer]), HalfSquare(), spec)


def client(h, e, size, steps):
    x = np.full((size, 1), np.sqrt(h), np.float32)
    return tff_fedopt.Batches.of((x, np.float32(e) * x), max(size // steps, 1))


def clients(h=H, tau=TAU):
    return {i: client(h[i], E[i], SIZES[i], tau[i]) for i in range(3)}


def position(state):
    return float(state.global_model_weights.trainable[0][0, 0])


def final(process, data=None, rounds=120, **options):
    return position(tff_fedopt.simulate(process, data or clients(), rounds=rounds, **options).state)


def optimum(h=H, p=P):
    return (p * h) @ E / (p @ h)


def fixed_point(gains, p=P):
    """Where the weighted mean of d_i = gain_i (x - e_i) is zero."""
    return (p * gains) @ E / (p @ gains)


def sgd_gains(h=H, tau=TAU, rate=RATE, mu=0.0):
    return (1 - (1 - rate * (h + mu)) ** tau) * h / (h + mu)


def momentum_gains(rho, h=H, tau=TAU, rate=RATE):
    steps = [np.array([[1 - rate * hi, -rate * rho], [hi, rho]]) for hi in h]
    return np.array(
        [1 - np.linalg.matrix_power(a, t)[0, 0] for a, t in zip(steps, tau, strict=True)]
    )


def momentum_norms(rho, tau=TAU):
    return (tau - rho * (1 - rho**tau) / (1 - rho)) / (1 - rho)


def proximal_norms(mu, tau=TAU, rate=RATE):
    return (1 - (1 - rate * mu) ** tau) / (rate * mu)
