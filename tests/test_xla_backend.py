"""The xla backend gives what the threads backend gives."""

import logging
import os
import subprocess
import sys

import helpers
import jax
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, layers

import tff_fedopt
from tff_fedopt.errors import LoweringError
from tff_fedopt.runtime.threads import ThreadsContext
from tff_fedopt.runtime.xla.context import XlaContext
from tff_fedopt.runtime.xla.runner import Devices

CLIENTS = dict(enumerate(helpers.blobs((30, 7, 0, 18, 1, 24))))


def xla(widest=4, **options):
    context = XlaContext(ThreadsContext(seed=0), Devices(jax.devices(), widest), **options)
    return tff.framework.get_context_stack().install(context)


def simulated(process, clients=CLIENTS, **options):
    result = tff_fedopt.simulate(process, clients, **{"rounds": 2, "batch_size": 8, **options})
    return result.state, result.metrics


def assert_agrees(process, clients=CLIENTS, tolerance=1e-4, **options):
    expected = simulated(process, clients, backend="threads", **options)
    with xla():
        assert_close(simulated(process, clients, **options), expected, tolerance)


def image_layers():
    return [
        layers.Dense(72),
        layers.Reshape((6, 6, 2)),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.BatchNormalization(),
        layers.MaxPool2D(3, 2, padding="same"),
        layers.DepthwiseConv2D(2, activation="elu"),
        layers.GroupNormalization(2),
        layers.AveragePooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.3),
    ]


def sequence_layers():
    return [
        layers.Reshape((4, 2)),
        layers.Conv1D(4, 2, activation="gelu"),
        layers.LSTM(3, return_sequences=True),
        layers.LayerNormalization(),
        layers.Bidirectional(layers.GRU(2)),
    ]


class Attention(layers.MultiHeadAttention):
    def call(self, x):
        return tf.concat([super().call(x, x), x[:, ::-1]], -1)


def other_layers():
    return [
        layers.BatchNormalization(),
        layers.GaussianNoise(0.1),
        layers.Dense(6, "selu", kernel_regularizer="l1"),
        layers.Dropout(0.5),
        layers.Reshape((3, 2)),
        Attention(2, 2),
        layers.LeakyReLU(),
        layers.GlobalMaxPool1D(),
        layers.Dense(4, "softplus", trainable=False),
    ]


@pytest.mark.parametrize("make_layers", [image_layers, sequence_layers, other_layers])
def test_padding_changes_nothing_for_a_users_model(make_layers):
    model_fn, clients = helpers.classifier(make_layers), dict(enumerate(helpers.blobs((21, 5, 12))))
    assert_agrees(tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.02), clients, 1e-3)


def test_a_stock_algorithm_and_evaluation_on_datasets():
    model_fn, data = helpers.classifier(), helpers.datasets(CLIENTS.values())
    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, tff.learning.optimizers.build_sgdm(0.1)
    )
    evaluate = tff_fedopt.build_fed_eval(model_fn)

    def run():
        state, metrics = process.next(process.initialize(), data)
        return state, metrics, evaluate(process.get_model_weights(state), data)

    expected = run()
    with xla():
        assert_close(run(), expected)


def test_a_new_rate_or_cohort_compiles_nothing_and_state_stays_on_the_device(caplog):
    process = tff_fedopt.build_fed_adam(helpers.classifier(), client_learning_rate=0.1)
    data = [tff_fedopt.Batches.of(arrays, 8) for arrays in CLIENTS.values()]
    with xla(), jax.log_compiles(), caplog.at_level(logging.WARNING):
        state = process.next(process.initialize(), data).state
        assert "Compiling" in caplog.text and isinstance(state.finalizer["m"][0], jax.Array)
        caplog.clear()
        hparams = process.get_hparams(state)
        hparams["client_work"]["learning_rate"] = 0.5
        metrics = process.next(process.set_hparams(state, hparams), data[1:4]).metrics
    assert metrics["client_work"]["client_learning_rate"] == 0.5 and "Compiling" not in caplog.text


def test_a_chunk_too_large_for_memory_is_halved(monkeypatch):
    process, split = (
        tff_fedopt.build_fed_avg(helpers.classifier(), client_learning_rate=0.1),
        Devices.split,
    )
    widths = []

    def small_memory(devices, value):
        widths.append(len(jax.tree_util.tree_leaves(value)[0]))
        if widths[-1] > 2:
            raise RuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return split(devices, value)

    monkeypatch.setattr(Devices, "split", small_memory)
    assert_agrees(process)
    assert widths[0] == 4 and set(widths[1:]) == {2}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * tf.numpy_function(np.sign, [x], tf.float32), "PyFunc op cannot be lowered"),
        (lambda x: x + x[::-1], "would mix padding|StridedSlice op"),
    ],
)
def test_what_cannot_be_lowered_is_named_or_runs_on_threads(function, message, caplog):
    model_fn = helpers.classifier(
        lambda: [layers.Lambda(lambda x: tf.ensure_shape(function(x), [None, 8]))]
    )
    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)
    with xla(), pytest.raises(LoweringError, match=message):
        simulated(process)
    expected = simulated(process, backend="threads")
    with xla(fall_back=True):
        helpers.assert_identical(simulated(process), expected)
    assert caplog.text.count("Running it on the CPU") == 1


def test_several_devices_split_the_cohort():
    program = """
import tff_fedopt, jax, helpers, test_xla_backend as t
from tff_fedopt.runtime.xla.runner import Devices
assert len(Devices(jax.devices()).split(jax.numpy.zeros(4)).addressable_shards[0].data) == 2
t.assert_agrees(tff_fedopt.build_scaffold(helpers.classifier(), client_learning_rate=0.1))
"""
    flags = {"XLA_FLAGS": os.environ["XLA_FLAGS"] + " --xla_force_host_platform_device_count=2"}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=helpers.ROOT / "tests",
        env=os.environ | flags,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
