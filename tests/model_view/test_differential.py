"""A round of FedAvg is the weighted mean of what eager Keras makes of each client.

A sample runs by default; TESTS=all runs every case.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import sampled, use_every_kernel
from keras_cases import CASES, KERAS_2

import tff_fedopt
from tff_fedopt.backends import contexts
from tff_fedopt.backends.threads import rewrites

KERASES = {"keras_3": keras, "keras_2": tf.keras}
EVERY = [(name, "keras_3") for name in CASES] + [(name, "keras_2") for name in KERAS_2]
SAMPLE = [
    *((name, "keras_3") for name in ("unit_norm", "spectral_norm", "one_feature", "focal")),
    *((name, "keras_3") for name in ("dilated_2d", "hinge", "counts", "spectra")),
    *((name, "keras_2") for name in ("float16", "masked_loss")),
]
FOR_KERNELS = [
    *("recurrences", "masked_simple_rnn", "normalisations", "tiled_conv"),
    *("second_derivative", "nested_layers", "adapters", "relu_recurrences", "frames"),
]
WAYS = "threads", "xla", "threads with every kernel", "threads without rewrites"
RUNS = [(*case, WAYS[:2]) for case in SAMPLE] + [(n, "keras_3", WAYS[2:3]) for n in FOR_KERNELS]
RUNS += [(name, "keras_2", WAYS[2:3]) for name in ("recurrences", "cells")]
SIZES, BATCH, RATE = (11, 4, 7), 4, 0.05


def flat(arrays):
    return np.concatenate([np.ravel(array).astype(float) for array in arrays])


def by_keras(k, case, initial, clients):
    model, metrics = case.model(k), case.metrics(k)
    model.compile(k.optimizers.SGD(RATE), case.loss(k), metrics=metrics, run_eagerly=True)
    model(next(iter(clients[0]))[0])  # some layers are built only now
    weights, ends = model.trainable_weights + model.non_trainable_weights, []
    for batches in clients:
        for weight, value in zip(weights, initial, strict=True):
            weight.assign(value)
        for batch in batches:
            model.train_step(tf.nest.map_structure(tf.constant, batch))
        ends.append([weight.numpy() for weight in weights])
    means = [
        np.average(values, 0, SIZES).astype(values[0].dtype) for values in zip(*ends, strict=True)
    ]
    pairs = zip(weights, means, strict=True)
    constrained = (w.constraint(tf.constant(mean)) if w.constraint else mean for w, mean in pairs)
    return flat(constrained), [metric.result() for metric in metrics]


@pytest.mark.parametrize(("name", "version", "ways"), sampled(RUNS, [(*c, WAYS) for c in EVERY]))
def test_a_model_trains_as_in_keras(name, version, ways, subtests, monkeypatch):
    k, case, rng = KERASES[version], CASES[name], np.random.default_rng(0)
    clients = [tff_fedopt.Batches.of(case.examples(size, rng), BATCH) for size in SIZES]

    def model_fn():
        spec = clients[0].element_spec
        return tff_fedopt.from_keras_model(case.model(k), case.loss(k), spec, case.metrics(k))

    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=RATE)
    start = process.initialize()
    initial = tf.nest.flatten(start.global_model_weights)
    expected, expected_metrics = by_keras(k, case, initial, clients)
    for way in ways:
        context = contexts.create_context(way.split()[0])
        if way == "threads with every kernel":
            use_every_kernel(monkeypatch)
        if way == "threads without rewrites":
            monkeypatch.setattr(rewrites, "rewritten", lambda graph_def: graph_def)
        with subtests.test(way), tff.framework.get_context_stack().install(context):
            state, metrics = process.next(start, clients)
            error = np.linalg.norm(flat(tf.nest.flatten(state.global_model_weights)) - expected)
            assert error < case.tolerance * np.linalg.norm(expected - flat(initial))
            reported = metrics["client_work"]["train"].values()
            for found, value in zip(reported, expected_metrics, strict=False):
                np.testing.assert_allclose(found, value, case.tolerance, 1e-5, equal_nan=False)
