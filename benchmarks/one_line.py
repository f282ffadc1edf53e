"""A small Keras model on tf.data.Datasets: stock TFF, the same with one line added, and ours."""

import statistics
import time

import tff_fedopt

# isort: split
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.backends import contexts

rng, layers = np.random.default_rng(0), tf.keras.layers
DATA = [
    tf.data.Dataset.from_tensor_slices((rng.random((n, 48), "f"), rng.integers(5, size=n))).batch(
        16
    )
    for n in rng.integers(10, 200, 25)
]


def model_fn():
    model = tf.keras.Sequential(
        [layers.Input((48,)), layers.Dense(96, "elu"), layers.Dense(40, "tanh"), layers.Dense(5)]
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    metrics = [tf.keras.metrics.SparseCategoricalAccuracy()]
    return tff.learning.models.from_keras_model(model, loss, DATA[0].element_spec, metrics=metrics)


def main():
    optimizers = tff.learning.optimizers
    stock = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, optimizers.build_sgdm(0.05), optimizers.build_adam(0.01)
    )
    ours = tff_fedopt.build_fed_adam(
        model_fn, client_learning_rate=0.05, epsilon=1e-7, form="keras"
    )
    weights = stock.get_model_weights(stock.initialize())
    runs = {
        "stock TFF": (stock, "stock"),
        "stock TFF with one line added": (stock, "threads"),
        "tff_fedopt.build_fed_adam": (ours, "threads"),
    }
    states = {name: p.set_model_weights(p.initialize(), weights) for name, (p, _) in runs.items()}
    times, losses = {name: [] for name in runs}, {}
    for _ in range(17):
        for name, (process, backend) in runs.items():
            with contexts.using(backend):
                started = time.perf_counter()
                states[name], metrics = process.next(states[name], DATA)
                times[name].append(time.perf_counter() - started)
            losses[name] = metrics["client_work"]["train"]["loss"]
    seconds = {name: statistics.median(values[2:]) for name, values in times.items()}
    for name, value in seconds.items():
        ratio = seconds["stock TFF"] / value
        print(f"{name}: {value:.4f} s a round, {ratio:.1f}x, loss {losses[name]:.5f}")


if __name__ == "__main__":
    tff_fedopt.set_execution_context("threads")
    main()
