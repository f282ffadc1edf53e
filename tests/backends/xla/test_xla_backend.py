"""The xla backend gives what the threads backend gives."""

import logging
import os
import subprocess
import sys
import weakref

import helpers
import jax
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, layers

import tff_fedopt
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.threads.context import ThreadsContext
from tff_fedopt.backends.xla import packing, runner
from tff_fedopt.backends.xla.context import XlaContext, structures_of
from tff_fedopt.backends.xla.devices import Devices
from tff_fedopt.backends.xla.programs import programs_of
from tff_fedopt.backends.xla.staging import Capacity, Stager
from tff_fedopt.data.clients import ArrayClients
from tff_fedopt.errors import LoweringError

CLIENTS = dict(enumerate(helpers.blobs((30, 7, 0, 18, 1, 24))))

DATA = [tff_fedopt.Batches.of(arrays, 8) for arrays in CLIENTS.values()]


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
    with xla(), jax.log_compiles(), caplog.at_level(logging.WARNING):
        state = process.next(process.initialize(), DATA).state
        assert "Compiling" in caplog.text and isinstance(state.finalizer["m"][0], jax.Array)
        caplog.clear()
        hparams = process.get_hparams(state)
        hparams["client_work"]["learning_rate"] = 0.5
        metrics = process.next(process.set_hparams(state, hparams), DATA[1:4]).metrics
    assert metrics["client_work"]["client_learning_rate"] == 0.5 and "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("error", "widths"),
    [
        (RuntimeError("RESOURCE_EXHAUSTED"), [6, 3, 1]),
        (ValueError("RESOURCE_EXHAUSTED"), [6, 3, 1]),
        (runner.TooWideError(2.5), [6, 2]),
    ],
)
def test_a_chunk_too_large_for_memory_is_narrowed(error, widths):
    process = tff_fedopt.build_fed_avg(helpers.classifier(), client_learning_rate=0.1)
    layout, functions = programs_of(process.weigh)
    tried = []

    def compiler(signature, _):
        tried.append(layout.width)
        if layout.width > 2:
            raise error
        return jax.jit(packing.unpacking(functions[signature[0]], signature[1]))

    devices = Devices(jax.devices(), 8)
    weigh = runner.Runner(layout, *structures_of(process.weigh), compiler, devices, Keys())
    with jax.enable_x64():
        assert weigh(DATA) == [len(y) for _, y in CLIENTS.values()]
    assert list(dict.fromkeys(tried)) == widths


def test_a_client_that_the_compiled_program_shows_cannot_fit_is_refused():
    process = tff_fedopt.build_fed_avg(helpers.classifier(), client_learning_rate=0.1)
    devices = Devices(jax.devices(), 1)
    devices.memory_bytes = 1
    context = XlaContext(ThreadsContext(), devices)
    with pytest.raises(MemoryError, match="Lower the batch size"):
        context.invoke(process.weigh, DATA)


def test_loops_that_narrow_as_clients_end_train_an_embedding_and_keep_variates_on_the_device():
    rng, sizes = np.random.default_rng(0), (9, 1, 20, 0, 3, 14, 4, 6, 2)
    data = [tff_fedopt.Batches.of((rng.integers(5, size=(n, 2)), np.ones(n)), 2) for n in sizes]

    def model_fn():
        table = layers.Embedding(9000, 2, input_length=2)
        model = tf.keras.Sequential([table, layers.Flatten(), layers.Dense(1)])
        loss = tf.keras.losses.MeanSquaredError()
        return tff_fedopt.from_keras_model(model, loss, data[0].element_spec)

    plain = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)
    scaffold = tff_fedopt.build_scaffold(model_fn, client_learning_rate=0.1)

    def run():
        states = [scaffold.initial_client_state(0.1)] * len(data)
        first = scaffold.next(scaffold.initialize(), data, states)
        second = scaffold.next(first.state, data, first.client_states)
        return plain.next(plain.initialize(), data), second

    expected = run()
    with xla(widest=9):
        assert_close(found := run(), expected)
    variates = jax.tree.leaves(found[1].client_states[0])
    assert [isinstance(leaf, jax.Array) for leaf in variates] == [
        leaf.size > 9000 for leaf in variates
    ]


def test_a_negative_id_leaves_its_client_out():
    data = [tff_fedopt.Batches.of((np.full(2, id_), np.ones((2, 1))), 2) for id_ in (-1, 0)]

    def model_fn():
        model = tf.keras.Sequential([layers.Input(()), layers.Embedding(3, 1, "zeros")])
        loss = tf.keras.losses.MeanSquaredError()
        return tff_fedopt.from_keras_model(model, loss, data[0].element_spec)

    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.25)
    with xla():
        state, metrics = process.next(process.initialize(), data)
    assert state.global_model_weights.trainable[0].ravel().tolist() == [0.5, 0, 0]
    assert metrics["client_work"]["clients"]["non_finite"] == 1


def test_only_a_whole_split_stays_on_the_device_and_only_while_it_lives():
    uploads = []

    def upload(array):
        uploads.append(weakref.ref(copy := array.copy()))
        return copy

    def staged(arrays):
        rows, _, *pools = stager.stage([tff_fedopt.Batches.of(arrays, 9)], 1, capacity)
        return [pool[rows[0, 0, : len(arrays[0])]] for pool in pools]

    stager, capacity, size = Stager(upload, 1 << 30), Capacity(), 40_000
    columns = np.arange(2.0 * size).reshape(-1, 2), np.arange(size)
    split = ArrayClients.grouped(range(size), np.arange(size) // 5, columns, np.arange(size))
    for client in (7, 3):
        assert_close(staged(split.examples(client)), [c[5 * client :][:5] for c in columns])
    assert len(uploads) == 2
    lone = np.ones((3, 2))
    lone.flags.writeable = False
    assert_close(staged([lone]), [lone])
    assert [array() is None for array in uploads] == [False, False, True]
    del split
    assert all(array() is None for array in uploads)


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
import tff_fedopt, jax, helpers
from backends.xla import test_xla_backend as t
from tff_fedopt.backends.xla.devices import Devices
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
