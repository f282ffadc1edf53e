"""`from_keras_model`, against eager Keras."""

import gc
import random
import subprocess
import sys
import weakref

import helpers
import keras
import numpy as np
import pytest
import stored_inputs
import tensorflow as tf
import tensorflow_federated as tff

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.model_view import view

SPEC = tf.TensorSpec([None, 6]), tf.TensorSpec([None], tf.int64)
CLIENTS = helpers.blobs((21, 5, 12))
LIBRARIES = pytest.mark.parametrize("library", [keras, tf.keras], ids=["keras_3", "keras_2"])
BACKENDS = pytest.mark.parametrize("backend", ["threads", "xla"])
BUILDERS = {
    "ours": lambda model_fn: tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1),
    "stock": lambda model_fn: tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, tff.learning.optimizers.build_sgdm(0.1)
    ),
}


def cross_entropy(library):
    return library.losses.SparseCategoricalCrossentropy(from_logits=True)


def network(library):
    layers, activity = library.layers, "l1" if library is keras else None
    return library.Sequential(
        [
            layers.Input((6,)),
            layers.Dense(8, kernel_regularizer="l2", activity_regularizer=activity),
            layers.BatchNormalization(),
            layers.Reshape((2, 4)),
            layers.GRU(4),
            layers.Dense(3),
        ]
    )


def eager_round(model, loss_fn):
    """FedAvg's mean trainable weights and statistics, and the mean loss."""
    start, results, losses = model.get_weights(), [], []
    for dataset in helpers.datasets(CLIENTS):
        model.set_weights(start)
        for x, y in dataset:
            with tf.GradientTape() as tape:
                loss = loss_fn(y, model(x, training=True))
                total = loss + sum(model.losses)
            weights = model.trainable_weights
            for weight, gradient in zip(weights, tape.gradient(total, weights), strict=True):
                weight.assign_sub(0.1 * gradient)
            losses += [float(loss)] * len(y)
        results.append([[w.numpy() for w in ws] for ws in (weights, model.non_trainable_weights)])
    sizes = [len(y) for _, y in CLIENTS]
    return *tf.nest.map_structure(lambda *w: np.average(w, 0, sizes), *results), np.mean(losses)


@LIBRARIES
@BACKENDS
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_round_is_what_eager_keras_gives(library, backend, builder):
    tff_fedopt.set_execution_context(backend)
    process = BUILDERS[builder](
        lambda: tff_fedopt.from_keras_model(network(library), cross_entropy(keras), SPEC)
    )
    state, model = process.initialize(), network(library)
    weights = process.get_model_weights(state)
    variables = model.trainable_weights + model.non_trainable_weights
    for variable, value in zip(variables, [*weights[0], *weights[1]], strict=True):
        variable.assign(value)
    trainable, statistics, loss = eager_round(model, cross_entropy(library))
    state, metrics = process.next(state, helpers.datasets(CLIENTS))
    helpers.assert_close(process.get_model_weights(state).trainable, trainable, 1e-4)
    if builder == "ours":
        helpers.assert_close(process.get_model_weights(state).non_trainable, statistics, 1e-4)
    expected = {"loss": loss, "num_examples": 38, "num_batches": 6}
    assert metrics["client_work"]["train"] == pytest.approx(expected, rel=1e-4)


@LIBRARIES
def test_several_outputs_and_metrics_of_either_keras(library):
    def build():
        source = library.Input((6,))
        return library.Model(source, [library.layers.Dense(1)(source) for _ in range(2)])

    x = CLIENTS[0][0]
    labels, losses = (x[:, :1], x[:, 1:2]), [keras.losses.Huber(), tf.keras.losses.LogCosh()]
    spec, model = (SPEC[0], (tf.TensorSpec([None, 1]),) * 2), build()
    adapted = tff_fedopt.from_keras_model(model, losses, spec, loss_weights=[2.0, 0.5])
    first, second = (loss(y, p) for loss, y, p in zip(losses, labels, model(x), strict=True))
    assert float(adapted.forward_pass((x, labels)).loss) == pytest.approx(2 * first + second / 2)

    def model_fn():
        metrics = [keras.metrics.AUC(name="three"), lambda: tf.keras.metrics.AUC(name="two")]
        model = library.Sequential([library.layers.Dense(1, "sigmoid")])  # which is not built yet
        spec = {"x": SPEC[0], "y": tf.TensorSpec([None, 1])}
        return tff_fedopt.from_keras_model(model, keras.losses.BinaryCrossentropy(), spec, metrics)

    y, expected = (x[:, :1] + x[:, 1:2] > 0).astype("f"), keras.metrics.AUC()
    weights = tff.learning.models.ModelWeights([np.eye(6, 1, dtype="f"), np.zeros(1, "f")], [])
    data = [tff_fedopt.Batches.of({"x": x[s], "y": y[s]}, 4) for s in (slice(9), slice(9, None))]
    found = tff_fedopt.build_fed_eval(model_fn)(weights, data).metrics
    assert found["three"] == found["two"] == pytest.approx(expected(y, tf.sigmoid(x[:, :1])))


class UnseededDropout(keras.layers.Layer):
    def call(self, x):
        return keras.random.dropout(x, 0.5)


@BACKENDS
@pytest.mark.parametrize("dropout", [lambda: keras.layers.Dropout(0.5, seed=1), UnseededDropout])
def test_weights_and_dropout_follow_the_seed_and_differ_by_client_and_round(backend, dropout):
    def model_fn():
        stack = [keras.Input((64,)), dropout(), keras.layers.Dense(1, use_bias=False)]
        spec = tf.TensorSpec([None, 64]), tf.TensorSpec([None, 1])
        return tff_fedopt.from_keras_model(
            keras.Sequential(stack), keras.losses.MeanAbsoluteError(), spec
        )

    def kernels(seed):
        process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=1.0, seed=seed)
        clients = dict.fromkeys("ab", (np.ones((1, 64), "f"), np.full((1, 1), 1e6, "f")))
        states = [process.initialize()]
        options = {"rounds": 2, "batch_size": 1, "backend": backend}
        tff_fedopt.simulate(process, clients, on_round=lambda _, s, m: states.append(s), **options)
        assert not states[0].global_model_weights.non_trainable
        return np.array([state.global_model_weights.trainable[0][:, 0] for state in states])

    first, again, other = map(kernels, (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    kept, other_kept = (np.diff(k, axis=0).round() for k in (first, other))  # by how many clients
    assert set(kept.flat) == {0, 1, 2} and (kept[0] != kept[1]).any()
    assert (first[0] != other[0]).all() and (kept != other_kept).any()


@pytest.mark.parametrize("k", [keras, tf.keras], ids=["keras_3", "keras_2"])
@pytest.mark.parametrize("way", ["set_weights", "load_weights", "load_model"])
def test_weights_loaded_in_model_fn_are_the_initial_ones(k, way, tmp_path):
    def fresh():
        return k.Sequential([k.Input((6,)), k.layers.Dense(3, use_bias=False)])

    def model_fn():
        model = k.models.load_model(tmp_path / "m.keras") if way == "load_model" else fresh()
        if way != "load_model":
            getattr(model, way)([kernel] if way == "set_weights" else str(tmp_path / "m.keras"))
        return tff_fedopt.from_keras_model(model, cross_entropy(k), SPEC)

    kernel, pretrained = np.arange(18, dtype="f").reshape(6, 3), fresh()
    pretrained.set_weights([kernel])
    pretrained.save(tmp_path / "m.keras")
    weights = BUILDERS["ours"](model_fn).initialize().global_model_weights
    helpers.assert_identical(weights.trainable, [kernel])


@pytest.mark.parametrize("k", [keras, tf.keras], ids=["keras_3", "keras_2"])
def test_large_loaded_weights_are_in_no_computation(k):
    kernel = np.random.default_rng(0).normal(size=(6, 50_000)).astype("f")

    def model_fn():
        model = k.Sequential([k.Input((6,)), k.layers.Dense(50_000, use_bias=False)])
        model.set_weights([kernel])
        return tff_fedopt.from_keras_model(model, cross_entropy(k), SPEC)

    initialize = BUILDERS["ours"](model_fn).initialize
    assert tff.framework.serialize_computation(initialize).ByteSize() < kernel.nbytes / 10
    helpers.assert_identical(initialize().global_model_weights.trainable, [kernel])


def test_tffs_own_adapter_trains_a_cloned_gru_with_its_mask_and_penalties():
    k, x = tf.keras, np.array([[1, 2, 0], [3, 0, 0]])
    embedding = k.layers.Embedding(4, 2, mask_zero=True, activity_regularizer="l2")
    base = k.Sequential([k.Input((3,)), embedding, k.layers.GRU(4, return_sequences=True)])
    batches, start = tff_fedopt.Batches.of((x, x), 2), base.get_weights()
    base.compile(k.optimizers.SGD(0.5), cross_entropy(k), run_eagerly=True)
    base.train_on_batch(x, x)
    expected = base.get_weights()
    process = tff_fedopt.build_fed_avg(
        lambda: tff.learning.models.from_keras_model(
            k.models.clone_model(base), cross_entropy(k), batches.element_spec
        ),
        client_learning_rate=0.5,
    )
    state = process.set_model_weights(process.initialize(), (start, []))
    trained = process.next(state, [batches]).state.global_model_weights.trainable
    helpers.assert_close(trained, expected)


def test_initial_weights_do_not_depend_on_who_else_draws_random_numbers():
    def initial(draws):
        def model_fn():
            random.sample(range(9), draws)
            model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)])
            return tff_fedopt.from_keras_model(model, cross_entropy(keras), SPEC)

        return BUILDERS["ours"](model_fn).initialize().global_model_weights

    helpers.assert_identical(initial(0), initial(3))


def test_a_keras_2_model_made_earlier_still_runs():
    model, (x, y) = network(tf.keras), (*helpers.normal((3, 6)), np.arange(3))
    model.compile(loss=cross_entropy(tf.keras), metrics=["sparse_categorical_accuracy"])
    before = model.evaluate(x, y, verbose=0)
    metrics = [tf.keras.metrics.SparseCategoricalAccuracy]
    BUILDERS["ours"](
        lambda: tff_fedopt.from_keras_model(network(tf.keras), model.loss, SPEC, metrics)
    )
    assert model.evaluate(x, y, verbose=0) == before


def test_a_keras_2_layer_may_branch_on_a_tensor():
    class Folded(tf.keras.layers.Layer):
        def call(self, x):
            if tf.reduce_sum(x) < 0:
                x = -x
            return x

    def model_fn():
        stack = [tf.keras.Input((4,)), Folded(), tf.keras.layers.Dense(4, use_bias=False)]
        spec = (tf.TensorSpec([None, 4]),) * 2
        loss = tf.keras.losses.MeanSquaredError()
        return tff_fedopt.from_keras_model(tf.keras.Sequential(stack), loss, spec)

    x, y = np.abs(helpers.normal((3, 4), (3, 4)))
    process = BUILDERS["ours"](model_fn)
    (kernel,) = process.initialize().global_model_weights.trainable
    result = tff_fedopt.simulate(process, {0: (-x, y)}, rounds=1, batch_size=3)
    gradient = 2 * x.T @ (x @ kernel - y) / y.size
    helpers.assert_close(result.model_weights.trainable, [kernel - 0.1 * gradient])


def test_a_forward_pass_that_the_user_has_changed_is_the_one_that_trains():
    def model_fn():
        stack = [keras.Input((4,)), keras.layers.Dense(4, use_bias=False)]
        spec, loss = (tf.TensorSpec([None, 4]),) * 2, keras.losses.MeanSquaredError()
        model = tff_fedopt.from_keras_model(keras.Sequential(stack), loss, spec)
        usual = model.forward_pass
        model.forward_pass = lambda batch, training: usual((batch[0], -batch[1]), training)
        return model

    x, y = helpers.normal((3, 4), (3, 4))
    process = BUILDERS["ours"](model_fn)
    (kernel,) = process.initialize().global_model_weights.trainable
    result = tff_fedopt.simulate(process, {0: (x, y)}, rounds=1, batch_size=3)
    gradient = 2 * x.T @ (x @ kernel + y) / y.size
    helpers.assert_close(result.model_weights.trainable, [kernel - 0.1 * gradient])


def distributed(inner):
    model = keras.Sequential([keras.Input((None, 4)), keras.layers.TimeDistributed(inner)])
    spec = (tf.TensorSpec([None, None, 4]),) * 2
    return tff_fedopt.from_keras_model(model, keras.losses.MeanSquaredError(), spec)


@BACKENDS
def test_time_distributed_takes_every_step_of_a_series_of_any_length(backend):
    x, y = helpers.normal((3, 5, 4), (3, 5, 4))
    process = BUILDERS["ours"](lambda: distributed(keras.layers.Dense(4, use_bias=False)))
    (kernel,) = process.initialize().global_model_weights.trainable
    result = tff_fedopt.simulate(process, {0: (x, y)}, rounds=1, batch_size=3, backend=backend)
    gradient = 2 * np.einsum("bti,btj->ij", x, x @ kernel - y) / y.size
    helpers.assert_close(result.model_weights.trainable, [kernel - 0.1 * gradient])


def test_time_distributed_takes_a_layer_whose_activation_is_marked():
    x, y = helpers.normal((3, 5, 4), (3, 5, 4))
    process = BUILDERS["ours"](lambda: distributed(keras.layers.Dense(4, "silu", use_bias=False)))
    (kernel,) = process.initialize().global_model_weights.trainable
    result = tff_fedopt.simulate(process, {0: (x, y)}, rounds=1, batch_size=3)
    gate = 1 / (1 + np.exp(-(z := x @ kernel)))
    by_z = 2 * (z * gate - y) / y.size * gate * (1 + z * (1 - gate))
    gradient = np.einsum("bti,btj->ij", x, by_z)
    helpers.assert_close(result.model_weights.trainable, [kernel - 0.1 * gradient])


def test_time_distributed_that_keras_would_get_wrong_is_refused():
    with pytest.raises(InputError, match=r"fixed number of steps.*\(BatchNormalization\)"):
        BUILDERS["ours"](lambda: distributed(keras.layers.BatchNormalization()))


def test_a_weight_that_cannot_train_is_named(caplog):
    def model_fn():
        cut = keras.layers.Lambda(tf.stop_gradient, (3,))
        stack = [keras.layers.Dense(3, name="unreached"), cut, keras.layers.Dense(3, name="head")]
        model = keras.Sequential([keras.Input((6,)), *stack])
        return tff_fedopt.from_keras_model(model, cross_entropy(keras), SPEC)

    BUILDERS["ours"](model_fn)
    assert "unreached/kernel" in caplog.text and "head" not in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": print}, "model must be a keras.Model"),
        ({"loss": "mse"}, "instance of a Keras loss class"),
        ({"loss_weights": [1.0]}, "needs a list of losses"),
        ({"input_spec": SPEC[0]}, r"input_spec must be \(x, y\)"),
        ({"metrics": ["accuracy"]}, "one is 'accuracy'"),
        ({"metrics": [keras.metrics.MeanSquaredError] * 2}, "names of their own"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    given = {"model": network(keras), "loss": cross_entropy(keras), "input_spec": SPEC}
    with pytest.raises(InputError, match=message):
        tff_fedopt.from_keras_model(**given | changes)


def test_keras_on_another_backend_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    done = helpers.run_command("train", "--task=digits", cwd=tmp_path)
    assert done.returncode == 2 and "Set KERAS_BACKEND=tensorflow" in done.stderr


def test_a_saved_model_needs_only_keras_3(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    stored_inputs.write(tmp_path)
    results = helpers.train(tmp_path, **stored_inputs.RUNS["table"], total_rounds=20)
    program = f"""
import sys
import weakref
sys.modules["tff_fedopt"] = sys.modules["tf_keras"] = None
import keras, pandas as pd
model = keras.models.load_model("{results}/model.keras")
rows = pd.DataFrame(dict(age=[21.0, 79.0], ward="ICU", admitted=19730.0))
print(model.predict({{name: rows[name].to_numpy() for name in model.input}}, verbose=0).argmax(1))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[0 1]\n" and "Warning" not in done.stderr, done.stderr


def test_a_dropped_process_frees_its_models_graph():
    graphs = weakref.WeakSet()

    def model_fn():
        graphs.add(tf.compat.v1.get_default_graph())
        return tff_fedopt.from_keras_model(network(keras), cross_entropy(keras), SPEC)

    for _ in range(2):
        view.ModelView(model_fn)
    gc.collect()
    assert len(graphs) < 2  # TensorFlow may still hold the last
