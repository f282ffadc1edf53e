"""What every process does with models, weights and bad clients."""

import collections

import helpers
import numpy as np
import pytest
import quadratics as q
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical, layers
from pytest import approx

import tff_fedopt
from tff_fedopt import DivergedError, InputError

NAN, EMPTY = q.client(1, np.nan, 10, 2), q.client(1, 1, 0, 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"client_weighting": "uniform"},
        {"model_aggregator": tff.aggregators.UnweightedMeanFactory()},
        {"model_aggregator": tff_fedopt.aggregators.FedNovaFactory()},
    ],
    ids=["examples", "uniform", "unweighted factory", "fednova"],
)
def test_bad_clients_are_counted_and_change_nothing(options):
    process = tff_fedopt.build_fed_opt(q.model_fn, client_learning_rate=q.RATE, **options)
    good = list(q.clients().values())
    clean = process.next(process.initialize(), good)
    dirty = process.next(process.initialize(), [NAN, *good, EMPTY, NAN])
    assert_close(dirty.state, clean.state, 1e-6)
    assert dirty.metrics["client_work"]["train"] == clean.metrics["client_work"]["train"]
    assert dirty.metrics["client_work"]["clients"] == {"valid": 3, "empty": 1, "non_finite": 2}


def test_a_server_optimizer_of_tffs_kind_may_branch_on_a_tensor():
    class Signed(tff.learning.optimizers.Optimizer):
        def initialize(self, specs):
            return ()

        def next(self, state, weights, gradients):
            step = -0.5 if tf.reduce_sum(gradients[0]) > 0 else 0.25
            return state, [weights[0] + step]

    process = tff_fedopt.build_fed_opt(
        q.model_fn, client_learning_rate=q.RATE, server_optimizer=Signed()
    )
    for centre, expected in ((1, 0.25), (-1, -0.5)):
        state, _ = process.next(process.initialize(), [q.client(1, centre, 2, 1)])
        assert state.global_model_weights.trainable[0] == expected


def test_bad_clients_and_bad_rounds_leave_control_variates_alone():
    process = tff_fedopt.build_scaffold(
        q.model_fn, client_learning_rate=q.RATE, server_optimizer=tff_fedopt.optimizers.adam(0.1)
    )
    data = list(q.clients().values())
    state, _, states = process.next(
        process.initialize(), data, list(map(process.initial_client_state, q.P))
    )

    alone = process.next(state, data[:1], states[:1])
    among_bad = process.next(state, [data[0], NAN, EMPTY], states)
    assert_identical(among_bad.state, alone.state)
    assert_identical(among_bad.client_states, alone.client_states + states[1:])

    # A delta whose square overflows, from a loss that does not.
    huge = q.client(1e-6, 1e21, 1, 1)
    hparams = process.get_hparams(state)
    hparams["client_work"]["learning_rate"] = 1e7
    state = process.set_hparams(state, hparams)
    for cohort, valid in (([NAN, EMPTY, NAN], 0), ([huge, data[0], EMPTY], 2)):
        output = process.next(state, cohort, states)
        assert output.metrics["client_work"]["clients"]["valid"] == valid
        assert output.metrics["round"]["rolled_back"] == 1
        assert_identical((output.state, output.client_states), (state, states))


def test_simulate_stops_when_training_diverges():
    process = tff_fedopt.build_fed_avg(q.model_fn, client_learning_rate=q.RATE)
    with pytest.raises(DivergedError, match="round 5: 5 rounds in a row"):
        tff_fedopt.simulate(process, {0: NAN}, rounds=50)
    with pytest.raises(DivergedError, match="20 of 30 client updates"):
        tff_fedopt.simulate(process, {0: NAN, 1: NAN, 2: q.clients()[0]}, rounds=50)
    assert len(tff_fedopt.simulate(process, q.clients() | {3: NAN}, rounds=20).metrics) == 20


def test_a_round_equals_keras_training_with_batchnorm_a_frozen_layer_and_an_embedding():
    def network():
        return tf.keras.Sequential(
            [
                layers.Input((3,), dtype=tf.int64),
                layers.Embedding(9, 4),
                layers.Flatten(),
                layers.Dense(5, trainable=False),
                layers.BatchNormalization(momentum=0.5),
                layers.Dense(2, kernel_regularizer="l2"),
            ]
        )

    rng, loss = (
        np.random.default_rng(0),
        tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    data = helpers.datasets(
        [(rng.integers(9, size=(n, 3)), rng.integers(2, size=n)) for n in (11, 20)]
    )
    process = tff_fedopt.build_fed_avg(
        lambda: tff.learning.models.from_keras_model(network(), loss, data[0].element_spec),
        client_learning_rate=0.1,
        server_learning_rate=2.0,
    )
    state = process.initialize()
    before, local = state.global_model_weights, []
    for dataset in data:
        model = network()
        before.assign_weights_to(model)
        model.compile(tf.keras.optimizers.legacy.SGD(0.1), loss)
        model.fit(dataset, verbose=0)
        local.append(
            tff.learning.models.ModelWeights.from_model(model).convert_variables_to_arrays()
        )
    mean = tf.nest.map_structure(lambda a, b: (11 * a + 20 * b) / 31, *local)
    state, metrics = process.next(state, data)
    after = state.global_model_weights
    assert_close(
        after.trainable,
        [x - 2 * (x - y) for x, y in zip(before.trainable, mean.trainable, strict=True)],
    )
    assert_close(after.non_trainable, mean.non_trainable)  # not through the server's rate of 2
    assert_identical(after.non_trainable[:2], before.non_trainable[:2])
    trainable, statistics = 36 + 10 + 12, 10  # and 65 frozen weights, which do not travel
    for way in ("bytes_up", "bytes_down"):
        assert metrics["round"][way] == 2 * 4 * (trainable + statistics)


def test_token_weighting_counts_labels_that_are_not_padding():
    def model_fn():
        model = tf.keras.Sequential([layers.Input((2,)), layers.Dense(2, use_bias=False)])
        spec = collections.OrderedDict(x=tf.TensorSpec([None, 2]), y=tf.TensorSpec([None, 2]))
        return tff.learning.models.from_keras_model(model, tf.keras.losses.MeanSquaredError(), spec)

    process = tff_fedopt.build_fed_avg(
        model_fn, client_learning_rate=0.1, client_weighting="tokens"
    )
    x, state = np.eye(2, dtype="f"), process.initialize()
    data = [
        tff_fedopt.Batches.of({"x": x, "y": np.float32(y)}, 2)
        for y in ([[1, 0], [0, 0]], [[1, 2], [3, 0]])
    ]
    alone = [
        process.next(state, [client]).state.global_model_weights.trainable[0] for client in data
    ]
    together = process.next(state, data).state.global_model_weights.trainable[0]
    assert_close(together, (alone[0] + 3 * alone[1]) / 4)


def test_dropout_is_a_function_of_seed_round_and_client():
    def model_fn():
        stack = [
            layers.Input((64,)),
            layers.Dropout(0.5),
            layers.Dense(1, use_bias=False, kernel_initializer="zeros"),
        ]
        spec = tf.TensorSpec([None, 64]), tf.TensorSpec([None, 1])
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential(stack), q.HalfSquare(), spec
        )

    def masks(process, rounds, steps=1):
        """Twin clients; a weight moves by one amount each time that its input is kept."""
        twin = tff_fedopt.Batches.of((np.ones((steps, 64), "f"), np.ones((steps, 1), "f")), 1)
        zero = state = process.initialize()
        for _ in range(rounds):
            state = process.set_model_weights(state, zero.global_model_weights)
            state = process.next(state, [twin] * (3 - steps)).state
        return np.rint(state.global_model_weights.trainable[0].ravel() * 1e6 / steps).tolist()

    process, other = (
        tff_fedopt.build_fed_avg(model_fn, client_learning_rate=1e-6, seed=s) for s in (0, 1)
    )
    assert set(masks(process, 1)) == {0, 1, 2}  # 1: one twin kept it, the other did not
    assert set(masks(process, 1, steps=2)) == {0, 1, 2}
    assert masks(process, 1) == masks(process, 1)
    assert masks(process, 1) != masks(process, 2)
    assert masks(process, 1) != masks(other, 1)


def test_the_seed_decides_the_initial_weights_and_spares_the_callers_generators():
    def initial(seed):
        process = tff_fedopt.build_fed_avg(
            helpers.classifier(), client_learning_rate=0.1, seed=seed
        )
        return process.initialize().global_model_weights.trainable[0]

    np.random.seed(5)
    first = initial(1)
    assert np.random.random() == np.random.RandomState(5).random_sample()
    assert_identical(first, initial(1))
    assert not np.array_equal(first, initial(2))


def test_evaluation_matches_keras_overall_and_by_client():
    arrays, model_fn = helpers.blobs(), helpers.classifier(lambda: [layers.Dropout(0.5)])
    weights = (
        tff_fedopt.build_fed_avg(model_fn, client_learning_rate=1.0)
        .initialize()
        .global_model_weights
    )
    result, model = (
        tff_fedopt.build_fed_eval(model_fn)(weights, helpers.datasets(arrays)),
        model_fn(),
    )
    weights.assign_weights_to(model)
    logits = [model.predict_on_batch(x, training=False).numpy() for x, _ in arrays]
    hits = [z.argmax(1) == y for z, (_, y) in zip(logits, arrays, strict=True)]
    losses = [
        np.log(np.exp(z).sum(1)) - z[np.arange(len(y)), y]
        for z, (_, y) in zip(logits, arrays, strict=True)
    ]
    assert result.metrics["accuracy"] == approx(np.concatenate(hits).mean())
    assert result.metrics["loss"] == approx(np.concatenate(losses).mean(), rel=1e-5)
    assert [m["loss"] for m in result.client_metrics] == approx(
        [x.mean() for x in losses], rel=1e-5
    )


def test_a_functional_model_trains_like_its_keras_model_and_keeps_its_metrics():
    data = helpers.datasets(helpers.blobs())
    functional = tff.learning.models.functional_model_from_keras(
        lambda: tf.keras.Sequential([layers.Input((6,)), layers.Dense(8, "tanh"), layers.Dense(3)]),
        tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        data[0].element_spec,
        collections.OrderedDict(accuracy=tf.keras.metrics.SparseCategoricalAccuracy),
    )
    ours, plain = (
        tff_fedopt.build_fed_avg(m, client_learning_rate=0.1)
        for m in (functional, helpers.classifier())
    )
    state = ours.initialize()
    found, expected = ours.next(state, data), plain.next(state, data)
    assert_close(found.state, expected.state)
    for name in ("accuracy", "loss"):
        assert found.metrics["client_work"]["train"][name] == approx(
            expected.metrics["client_work"]["train"][name]
        )


def test_simulate_takes_client_data_datasets_and_arrays():
    arrays = {f"client {i}": pair for i, pair in enumerate(helpers.blobs())}
    process = tff_fedopt.build_fed_adam(helpers.classifier(), client_learning_rate=0.1)
    assert isinstance(process, tff.learning.templates.LearningProcess)
    state_type = process.initialize.type_signature.result.member
    inside = tff.tensorflow.computation(lambda state: process.get_model_weights(state), state_type)
    assert inside.type_signature.result == process.get_model_weights.type_signature.result
    tff.learning.templates.LearningProcess(  # which checks all their types
        *(process.initialize, process.next, process.get_model_weights, process.set_model_weights),
        get_hparams_fn=process.get_hparams,
        set_hparams_fn=process.set_hparams,
    )
    forms = [arrays, tff.simulation.datasets.TestClientData(arrays)]
    # One batch holds a whole client, so shuffling the arrays cannot matter.
    results = [
        tff_fedopt.simulate(process, form, rounds=3, clients_per_round=3, batch_size=50)
        for form in forms
    ]
    batched = dict(zip(arrays, helpers.datasets(arrays.values(), 50), strict=True))
    state = process.initialize()
    for cohort in results[0].cohorts:
        state = process.next(state, [batched[client] for client in cohort]).state
    for result in results:
        assert_close(result.model_weights, process.get_model_weights(state), 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server_optimizer": tf.keras.optimizers.Adam}, "Keras optimizers keep"),
        ({"model_fn": tf.keras.Sequential([layers.Dense(1)])}, "ready-built Sequential"),
        ({"model_fn": lambda: tf.keras.Sequential([layers.Dense(1)])}, "it returned a Sequential"),
        ({"client_optimizer": tff_fedopt.optimizers.sgd(0.1)}, "either client_learning_rate"),
        ({"client_weighting": "size"}, "client_weighting must be one of"),
        ({"proximal_strength": -1.0}, "proximal_strength must be"),
        ({"model_aggregator": "mean"}, "must be a tff.aggregators factory"),
        (
            {
                "model_aggregator": tff.aggregators.UnweightedMeanFactory(),
                "client_weighting": "examples",
            },
            "takes no weights",
        ),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        tff_fedopt.build_fed_opt(**{"model_fn": q.model_fn, "client_learning_rate": 0.1, **change})


def test_a_model_built_outside_model_fn_is_named():
    model = tf.keras.Sequential([layers.Input((1,)), layers.Dense(1)])
    spec = tf.TensorSpec([None, 1]), tf.TensorSpec([None, 1])
    with pytest.raises(InputError, match="built outside"):
        tff_fedopt.build_fed_avg(
            lambda: tff.learning.models.from_keras_model(model, q.HalfSquare(), spec),
            client_learning_rate=0.1,
        )


@pytest.mark.parametrize("backend", ["threads", "xla"])
def test_sparse_updates_and_large_layers_equal_keras_training(backend):
    def network():
        embedding, wide = layers.Embedding(3000, 100), layers.Dense(400, "tanh")
        front = [layers.Input((3,), dtype=tf.int64), embedding, layers.Flatten()]
        return tf.keras.Sequential([*front, wide, layers.Dense(2)])

    rng, sizes = np.random.default_rng(0), (11, 0, 300)
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    data = helpers.datasets([(rng.integers(900, size=(n, 3)), np.arange(n) % 2) for n in sizes], 50)
    tff_fedopt.set_execution_context(backend)
    process = tff_fedopt.build_fed_avg(
        lambda: tff.learning.models.from_keras_model(network(), loss, data[0].element_spec),
        client_learning_rate=0.5,
    )
    state, model = process.initialize(), network()
    before = [array.copy() for array in state.global_model_weights.trainable]
    expected = [np.zeros_like(array) for array in before]
    model.compile(tf.keras.optimizers.legacy.SGD(0.5), loss)
    for size, dataset in zip(sizes[::2], data[::2], strict=True):
        model.set_weights(before)
        model.fit(dataset, verbose=0)
        for total, array in zip(expected, model.get_weights(), strict=True):
            total += array * size / sum(sizes)
    for _ in range(2):  # nothing that the first call changed in place may reach the second
        after = process.next(state, data).state.global_model_weights.trainable
        assert_close(after, expected)
        assert_identical(after[0][900:], before[0][900:])
    assert_identical(state.global_model_weights.trainable, before)


@pytest.mark.parametrize(
    "name",
    [
        "fed_avg",
        "fed_avg_m",
        "fed_adam",
        "fed_yogi",
        "fed_adagrad",
        "fed_prox",
        "scaffold",
        "fed_nova",
    ],
)
def test_with_batchnorm_a_frozen_layer_and_an_embedding_test_accuracy_follows_training(name):
    def network():
        front = [layers.Input((4,), dtype=tf.int64), layers.Embedding(30, 8), layers.Flatten()]
        middle = [layers.Dense(24, trainable=False), layers.BatchNormalization(), layers.ReLU()]
        return tf.keras.Sequential([*front, *middle, layers.Dense(3)])

    def model_fn():
        return tff.learning.models.from_keras_model(
            network(),
            tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            (tf.TensorSpec([None, 4], tf.int64), tf.TensorSpec([None], tf.int64)),
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy("accuracy")],
        )

    def examples(count, shares):
        rng = np.random.default_rng(count)
        x = rng.integers(30, size=(count, 4))
        x[:, 0] = x[:, 0] // 3 * 3 + rng.choice(3, count, p=shares)
        return x, x[:, 0] % 3

    clients = {c: examples(100 + 10 * c, np.roll([0.6, 0.2, 0.2], c)) for c in range(6)}
    options = {"proximal_strength": 0.01} if name == "fed_prox" else {}
    process = getattr(tff_fedopt, f"build_{name}")(model_fn, client_learning_rate=0.05, **options)
    result = tff_fedopt.simulate(process, clients, rounds=60, clients_per_round=3, batch_size=10)
    model, (x, y) = network(), examples(1000, None)
    result.model_weights.assign_weights_to(model)
    trained = result.metrics[-1]["client_work"]["train"]["accuracy"]
    assert trained > 0.85 and np.mean(model(x).numpy().argmax(1) == y) > trained - 0.05
