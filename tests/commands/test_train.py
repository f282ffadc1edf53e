"""`train` and `evaluate` on what a user has in memory, against eager Keras."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import helpers
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical
from keras import layers
from pytest import approx

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.cli.main import main

CLIENTS = {
    name: (x.astype(float), y)
    for name, (x, y) in zip("abc", helpers.blobs([30, 20, 10]), strict=True)
}
X, Y = map(np.concatenate, zip(*CLIENTS.values(), strict=True))
ONE_STEP = {"algorithm": "fedavg", "total_rounds": 1, "client_batch_size": 100}
ONE_STEP |= {"client_learning_rate": 0.1, "validation_fraction": 0, "test_fraction": 0}
SCRIPT = """import tff_fedopt, keras, numpy as np
class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x
inputs = [keras.Input((1,)), keras.Input((2,))]
model = keras.Model(inputs, keras.layers.Dense(2)(Doubled()(keras.layers.concatenate(inputs))))
x = [np.ones((40, 1)), np.ones((40, 2))]
options = {"vary": {"client_learning_rate": [0.1]}, "seeds": [0], "total_rounds": 1, "workers": 1}
study = tff_fedopt.sweep(model=model, clients={"a": (x, np.arange(40) % 2)}, **options)
print(study.best[0].model(x).shape)
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classifier(*middle, library=keras):
    stack = [library.Input((6,)), *middle, library.layers.Dense(3, "softmax")]
    model = library.Sequential(stack)
    model.compile(
        library.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


class Doubled(layers.Layer):
    def call(self, x):
        return 2 * x


def own_code():
    return (
        classifier(
            layers.Dense(4, lambda x: tf.tanh(x)), Doubled(), layers.Lambda(lambda x: tf.sin(x))
        ),
        X,
        Y,
    )


def adapted():
    model = classifier(frozen := layers.Dense(5, "tanh"), lora := layers.Dense(4))
    frozen.trainable = False
    lora.enable_lora(2, b_initializer="ones")
    return model, X, Y


def two_heads():
    inputs = {"left": keras.Input((2,), name="left"), "right": keras.Input((4,), name="right")}
    joined = layers.Concatenate()(list(inputs.values()))
    model = keras.Model(inputs, {"kind": layers.Dense(3)(joined), "size": layers.Dense(1)(joined)})
    losses = {"kind": keras.losses.CategoricalCrossentropy(True), "size": lambda y, p: abs(y - p)}
    metrics = {"kind": ["accuracy"], "size": ["mse"]}
    model.compile(keras.optimizers.SGD(0.1), losses, {"kind": 1.0, "size": 0.3}, metrics)
    return model, {"left": X[:, :2], "right": X[:, 2:]}, {"kind": np.eye(3)[Y], "size": X[:, :1]}


def reading():
    words = layers.TextVectorization(vocabulary=["good", "bad"], output_sequence_length=2)
    model = keras.Sequential(
        [
            keras.Input((), dtype="string"),
            words,
            layers.Embedding(4, 3),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.SGD(0.1), keras.losses.BinaryCrossentropy(True))
    return model, np.array(["Good film", "bad", "très good"], object)[Y], Y == 1


def of_keras_2():
    return classifier(library=tf.keras), X, Y


@pytest.mark.parametrize("case", [own_code, adapted, two_heads, reading, of_keras_2])
def test_a_round_of_full_batches_is_a_step_of_fit_and_the_model_is_left_alone(case):
    model, x, y = case()
    before = model.get_weights()
    clients = {n: tf.nest.map_structure(lambda a, n=n: a[n::2], (x, y)) for n in range(2)}
    run = tff_fedopt.train(model=model, clients=clients, **ONE_STEP)
    assert_identical(model.get_weights(), before)
    model.fit(x, y, batch_size=100, verbose=0)
    assert_close(run.model.get_weights(), model.get_weights())
    assert_close(run.model.predict(x, verbose=0), model.predict(x, verbose=0))
    expected = model.evaluate(x, y, batch_size=100, verbose=0, return_dict=True)
    expected = {name: value for name, value in expected.items() if not name.endswith("_loss")}
    assert {name: run.summary["test"][name] for name in expected} == approx(expected, rel=1e-5)


def test_every_form_of_the_same_data_is_one_file():
    from tff_fedopt.commands.inputs import as_settings, with_data

    def frame(x, y):
        return pd.DataFrame(x).add_prefix("x").assign(label=y)

    datasets = {name: tf.data.Dataset.from_tensor_slices(pair) for name, pair in CLIENTS.items()}
    frames = {name: frame(*pair) for name, pair in CLIENTS.items()}
    forms = [
        CLIENTS,
        {name: (x.tolist(), pd.Series(y)) for name, (x, y) in CLIENTS.items()} | {"none": ([], [])},
        datasets,
        {name: data.batch(7) for name, data in datasets.items()},
        {name: data.batch(10, drop_remainder=True) for name, data in datasets.items()},
        tff.simulation.datasets.TestClientData(
            {n: {"x": x, "y": y} for n, (x, y) in CLIENTS.items()}
        ),
    ]
    model, named = classifier(), {"label_column": "label"}
    found = [as_settings({}, model, form) for form in forms]
    whole = pd.concat(frames, names=["site"]).reset_index(level=0)
    tables = [
        as_settings(named, model, frames | {"b": frames["b"].iloc[:, ::-1]}),
        as_settings(named | {"client_column": "site"}, model, whole),
    ]
    assert all(settings == found[0] for settings in found) and tables[0] == tables[1]
    for settings in found[0], tables[0]:
        assert_close(np.load(settings["data_path"])["x_train"], X)
    later = with_data(tables[0] | named, {"train": frames["a"].iloc[:, ::-1]}, Path("runs"), model)
    assert_close(np.load(later["data_path"])["x_train"], CLIENTS["a"][0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"clients": {"a": (X, Y[:5])}},
            r"Client 'a' of train: x has shape \(60, 6\) and y \(5,\)",
        ),
        ({"clients": {"a": (X * np.nan, Y)}}, "not a finite number"),
        ({"clients": {"a": (X[:, :2], Y)}}, "does not take x and y"),
        ({"clients": {"a": X}}, r"must be \(x, y\)"),
        ({"clients": {1: (X, Y), "1": (X, Y)}}, "only 1 ids"),
        ({"clients": {"a": tf.data.Dataset.from_tensor_slices((X, Y)).repeat()}}, "for ever"),
        ({"clients": {"a": (pd.DataFrame({"age": [1], "ward": ["x"]}), [0])}}, "'ward'"),
        ({"task": "digits"}, "each name the data"),
        ({"model": print}, "must be a Keras model"),
        ({"client_learning_rate": np.array([0.1])}, "client_learning_rate must be"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(InputError, match=message):
        tff_fedopt.train(**{"model": classifier(), "clients": CLIENTS, **given})


def test_stopping_resuming_and_repeating_all_give_the_same_weights():
    def interrupt(number, metrics):
        if number == 2:
            os.kill(os.getpid(), signal.SIGINT)

    def stop(number, metrics):
        seen.append((number, metrics["client_work/train/loss"]))
        return np.True_ if number == 4 else np.array([True])

    model = keras.Sequential([layers.Dropout(0.2), layers.Dense(3)])  # neither built nor compiled
    seen, context = [], tff.framework.get_context_stack().current
    given = {"model": model, "clients": (X, Y), "num_clients": 3, "algorithm": "fedadam+scaffold"}
    first = tff_fedopt.train(**given, callback=interrupt, seed=3, per_client_metrics=True)
    assert (first.summary["rounds"], first.summary["stopped_by"]) == (2, "interrupt")
    second = tff_fedopt.train(resume=first, callback=stop)
    losses = second.history["client_work/train/loss"]
    assert seen == [(3, approx(losses[3])), (4, approx(losses[4]))] and len(losses) == 5
    assert tff.framework.get_context_stack().current is context
    main(["train", f"--flagfile={second.folder}/repeat.flags"])
    again = tff_fedopt.Run(f"{second.folder}_again")
    assert again.summary["weights_sha256"] == second.summary["weights_sha256"]
    assert f"keras=={keras.__version__}" in (again.folder / "versions.txt").read_text()


def test_patience_stops_at_the_best_model_and_a_plot_joins_validations():
    wrong = {"a": (X, (Y + 1) % 3)}  # so that validation only gets worse
    run = tff_fedopt.train(
        model=classifier(),
        clients=CLIENTS,
        validation=wrong,
        test=(X, Y),
        patience=2,
        rounds_per_eval=3,
    )
    losses = run.history["evaluation/eval/loss"].dropna()
    assert run.summary["rounds"] == losses.idxmin() + 6 == run.summary["model_round"] + 6
    (line,) = run.history.plot(y="evaluation/eval/loss").lines
    assert np.isfinite(line.get_ydata()).all()


def test_update_norms_and_fine_tuned_scores_are_those_of_keras():
    model = classifier()
    run = tff_fedopt.train(
        model=model,
        clients=CLIENTS,
        test=CLIENTS,
        per_client_metrics=True,
        **ONE_STEP | {"test_fraction": None},
    )
    norms = (
        pd.read_csv(run.folder / "clients.metrics.csv")
        .dropna(subset="update_norm")
        .set_index("client")
    )
    scores = tff_fedopt.evaluate(run, fine_tune_epochs=2)
    start, trained = model.get_weights(), run.model.get_weights()
    for name, (x, y) in CLIENTS.items():
        model.set_weights(start)
        model.train_on_batch(x, y)
        moved = np.concatenate(
            [(a - b).ravel() for a, b in zip(start, model.get_weights(), strict=True)]
        )
        assert norms["update_norm"][name] == approx(np.linalg.norm(moved), rel=1e-4)
        model.set_weights(trained)
        for column in "before fine-tuning/loss", "loss":
            expected = keras.losses.SparseCategoricalCrossentropy()(y, model(x))
            assert scores.table[column][name] == approx(float(expected), rel=1e-4)
            model.train_on_batch(x, y), model.train_on_batch(x, y)
    other = tff_fedopt.evaluate(run, clients={"new": (-X, Y)})
    assert other.summary["accuracy"] == approx(np.mean(run.model(-X).numpy().argmax(1) == Y))
    with pytest.raises(InputError, match="--client_adam_epsilon has no effect"):
        tff_fedopt.evaluate(run, clients={"new": (-X, Y)}, client_adam_epsilon=0.1)
    halved = tff_fedopt.evaluate(run, clients={"new": (-X, Y)}, fine_tune_epochs=1)
    assert halved.summary["num_examples"] == 30


def test_frames_without_a_model_are_a_table_and_other_files_take_its_scaling(capsys):
    frame = pd.DataFrame(
        {"size": 100 * X[:, 0], "ward": np.array(list("pqr"))[Y], "kind": np.array(list("uvw"))[Y]}
    )
    run = tff_fedopt.train(
        clients={"a": frame[:30], "b": frame[30:]},
        test=frame[:9],
        label_column="kind",
        total_rounds=5,
    )
    assert run.summary["test"]["num_examples"] == 9
    frame.assign(size=frame["size"] + 500, site="c").to_csv("other.csv", index=False)
    main(["evaluate", str(run.folder), "--data_path=other.csv", "--client_column=site"])
    logits = run.model.predict(
        {"size": frame["size"].to_numpy() + 500, "ward": frame["ward"].to_numpy()}, verbose=0
    )
    (row,) = pd.read_csv(run.folder / "evaluation.csv").to_dict("records")
    assert row["loss"] == approx(
        float(keras.losses.SparseCategoricalCrossentropy(True)(Y, logits)), rel=1e-4
    )


def test_a_target_epsilon_is_spent_by_the_last_round():
    import dp_accounting

    given = {"task": "digits", "model": "linear", "dp_epsilon": 3, "experiment_name": "private"}
    run = tff_fedopt.train(**given, total_rounds=4)
    spent = run.summary["privacy"]
    event = dp_accounting.PoissonSampledDpEvent(
        1 / 3, dp_accounting.GaussianDpEvent(spent["noise_multiplier"])
    )
    expected = [
        dp_accounting.rdp.RdpAccountant().compose(event, n).get_epsilon(1e-5) for n in range(1, 5)
    ]
    assert list(run.history["privacy/epsilon"][1:]) == approx(expected) and 2.99 < expected[-1] <= 3
    with pytest.raises(InputError, match="total_rounds was 4"):
        tff_fedopt.train(**given, total_rounds=5)


def test_a_script_without_a_main_guard_sweeps_a_model_of_its_own_layers_on_a_worker(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=200
    )
    assert done.stdout == "(40, 2)\n", done.stderr
