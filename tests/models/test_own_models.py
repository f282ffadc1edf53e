"""Models on users' own data: where they start, what is kept of a run, and what is reported."""

import json
import shutil

import helpers
import keras
import numpy as np
import pandas as pd
import pytest
import scipy.special
import tensorflow as tf
from helpers import load_task, metrics_of, summary_of, train
from sklearn import metrics

from tff_fedopt import InputError
from tff_fedopt.data.clients import digest
from tff_fedopt.data.features import Encoding
from tff_fedopt.experiment.assembly import assessment, saved_models
from tff_fedopt.models import columns, own_data

OWN = """
import keras, tensorflow as tf

def ending_in(last, library=keras):
    def make(shape, outputs):
        x = library.Input(shape)
        return library.Model(x, last(library.layers.Dense(outputs)(x)))
    return make

logits = ending_in(lambda x: x)
log_softmax = ending_in(keras.ops.log_softmax)
layer = ending_in(lambda x: keras.layers.Softmax()(x))
op = ending_in(keras.ops.softmax)
in_lambda = ending_in(lambda x: keras.layers.Lambda(tf.nn.softmax)(x))
then_dropout = ending_in(lambda x: keras.layers.Dropout(0.1)(keras.ops.softmax(x)))
tf_op = ending_in(tf.nn.softmax, tf.keras)

def on_backbone(shape, outputs):
    base = keras.models.load_model(BACKBONE)
    base.trainable = False
    return keras.Sequential([keras.Input(shape), base, keras.layers.Dense(outputs)])
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(f"BACKBONE = {str(tmp_path / 'base.keras')!r}\n{OWN}")
    return f"{tmp_path}/own.py"


def saved_table(path, **cells):
    pd.DataFrame(cells).to_csv(path, index=False)
    return {"task": "csv", "data_path": path, "label_column": "y"}


def started_from(path, **flags):
    """The task, and its model as a run would have it before the first round."""
    task = load_task(**flags, initial_weights=path)
    weights = saved_models.load_weights(task.model, path)
    return task, task.model.fed(saved_models.built(task, weights))


def save_at_random(task, folder):
    rng, model = np.random.default_rng(0), task.model.build()
    groups = model.trainable_weights, model.non_trainable_weights
    saved_models.save(task, [[rng.normal(size=w.shape) for w in ws] for ws in groups], folder)
    return shutil.move(folder / "model.keras", folder / "alone.keras")


@pytest.mark.parametrize("labels", [list("cab"), [0.5, 7.0, 90.0]], ids=["classes", "amounts"])
def test_a_model_predicts_on_another_table_as_it_was_saved_to(tmp_path, labels):
    rng = np.random.default_rng(0)
    age, wards = rng.normal(50, 10, 90), ["A", "B", "C"]
    flags = saved_table(tmp_path / "a.csv", age=age, twin=age, ward=wards * 30, y=labels * 30)
    path = save_at_random(load_task(**flags), tmp_path)
    row = {"age": 80.0, "twin": 70.0, "ward": "C"}
    flags = saved_table(tmp_path / "b.csv", AGE=80, twin=70, ward="c", new=1, y=labels[:1] * 90)
    task, model = started_from(path, **flags)
    x, y = task.train.examples(0, 1)
    given = {name: np.array([v], object if name == "ward" else float) for name, v in row.items()}
    expected = keras.models.load_model(path)({k: tf.constant(v.tolist()) for k, v in given.items()})
    np.testing.assert_allclose(model(x), expected, rtol=1e-4)
    assert y.tolist() == [2 if task.classes else 0.5]
    with pytest.raises(InputError, match="takes a column 'twin'"):
        started_from(path, **flags, ignore_columns="twin")
    with pytest.raises(InputError, match="has no class 'd'" if task.classes else "needs numbers"):
        started_from(path, **saved_table(tmp_path / "c.csv", **row, y=["a", "d"] * 20))


def test_a_default_model_keeps_its_standardiser_and_label_scale(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "a.npz", x=x, y=x[:, 0])
    np.savez(tmp_path / "b.npz", x=5 * x + 9, y=100 * x[:, 0] + 7)
    path = save_at_random(load_task(task="npz", data_path=tmp_path / "a.npz"), tmp_path)
    task, model = started_from(path, task="npz", data_path=tmp_path / "b.npz")
    np.testing.assert_allclose(model(x), keras.models.load_model(path)(x), rtol=1e-5)
    assert task.model.fingerprint  # so a run that began with refitted ones is not continued


def test_the_first_release_s_model_keeps_its_scaling(tmp_path):
    stored = helpers.ROOT / "tests/stored/format_1_tasks/results/table"
    cells = {"age": 79, "ward": "Médecine", "admitted": "2024-01-08", "y": ["stayed"] * 40}
    flags = saved_table(tmp_path / "t.csv", **cells)
    task = load_task(**flags, initial_weights=stored / "model.keras")
    x, y = task.train.examples(0, 1)
    scales = json.loads((stored / "model.json").read_text())["numeric_columns"]
    raw = {"admitted": 19730, "age": 79}
    assert x[0] == pytest.approx([(raw[k] - mean) / sd for k, (mean, sd) in scales.items()] + [3])
    assert y.tolist() == [1]
    with pytest.raises(InputError, match=r"put its model\.json beside it"):
        cells["y"] = ["home", "stayed"] * 20
        path = tmp_path / "model.keras"
        shutil.copy(stored / "model.keras", path)
        started_from(path, **saved_table(tmp_path / "t.csv", **cells), model="mlp")


@pytest.mark.parametrize(
    ("function", "file"), [("logits", "m.keras"), ("logits", "m.weights.h5"), ("tf_op", "m.keras")]
)
def test_a_file_from_the_user_s_own_function_gives_its_weights(tmp_path, own, function, file):
    library = tf.keras if function == "tf_op" else keras
    x = library.Input((1,))
    theirs = library.Model(x, library.layers.Dense(2)(x))
    (theirs.save if file == "m.keras" else theirs.save_weights)(tmp_path / file)
    flags = saved_table(tmp_path / "t.csv", x=[0.5, 1] * 20, y=[0, 1] * 20)
    _, model = started_from(tmp_path / file, **flags, model=f"{own}:{function}")
    helpers.assert_identical(model.get_weights(), theirs.get_weights())


@pytest.mark.parametrize(
    "function", ["logits", "log_softmax", "layer", "op", "in_lambda", "then_dropout", "tf_op"]
)
def test_the_loss_has_one_softmax_however_the_model_ends(own, function):
    x, y = np.eye(3, dtype="f"), np.arange(3)
    made = own_data.model_for(f"{own}:{function}", own_data.Inputs((3,), "float32", x), 3, y)
    model = made.build()
    model.set_weights([4 * x, np.zeros(3)])
    assert float(made.loss()(y, model(x))) == pytest.approx(np.log(1 + 2 / np.e**4), rel=1e-4)


def test_a_frozen_backbone_is_kept_and_a_private_run_keeps_its_last_model(tmp_path, own):
    base = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4)])
    base.save(tmp_path / "base.keras")
    flags = saved_table(tmp_path / "t.csv", x=[0.5, 1] * 40, k=list("ab") * 40, y=[0, 1] * 40)
    flags |= {"privacy": "dp", "dp_noise_multiplier": 1.0, "server_learning_rate": 30.0}
    results = train(
        tmp_path, **flags, model=f"{own}:on_backbone", total_rounds=6, rounds_per_eval=1
    )
    model = keras.models.load_model(results / "model.keras")
    helpers.assert_identical([w.numpy() for w in model.non_trainable_weights], base.get_weights())
    summary = summary_of(results)
    assert (summary["model_round"], summary["keeps_best"]) == (6, False)


@pytest.mark.parametrize("library", [keras, tf.keras], ids=["keras_3", "keras_2"])
def test_packed_rows_are_expanded_in_the_model(library):
    encoding = Encoding({"n": (0, 1)}, {"a": ["p", "q"], "b": ["r", "s", "t"]})
    same = library.Sequential([library.Input((6,)), library.layers.Flatten()])
    found = columns.taking_packed(same, encoding)(np.array([[2.0, 2, 3], [-1.5, 6, 5]], "f"))
    assert found.numpy().tolist() == [[2, 0, 1, 1, 0, 0], [-1.5, 0, 0, 0, 0, 1]]


def test_the_best_model_is_saved_and_reported_however_the_run_is_cut(tmp_path, capsys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 30)).astype("f")
    y = 1 * (x[:, 0] + rng.normal(size=400) > 0.8)
    np.savez(tmp_path / "t.npz", x=x, y=y)
    flags = {"task": "npz", "data_path": tmp_path / "t.npz", "num_clients": 3, "partition": "iid"}
    flags |= {"rounds_per_eval": 4, "server_learning_rate": 0.03}
    whole = train(tmp_path, "whole", **flags, total_rounds=40)
    summary, printed = summary_of(whole), capsys.readouterr().out
    losses = [float(row["evaluation/eval/loss"] or "inf") for row in metrics_of(whole)]
    assert 0 < summary["model_round"] == np.argmin(losses) < 30
    assert summary["validation"]["loss"] == pytest.approx(min(losses))

    model, task = keras.models.load_model(whole / "model.keras"), load_task(**flags)
    assert digest(model.get_weights()) == summary["weights_sha256"]
    x, y = task.test.arrays
    chances, share = scipy.special.softmax(model(x), axis=1)[:, 1], task.train.arrays[1].mean()
    for name, p in (("test", chances), ("baseline", np.full(len(y), share))):
        expected = {
            "loss": metrics.log_loss(y, p),
            "accuracy": metrics.accuracy_score(y, p > 0.5),
            "auc": metrics.roc_auc_score(y, p),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, p > 0.5),
        }
        assert {k: summary[name][k] for k in expected} == pytest.approx(expected, rel=1e-5)
    assert f"Test auc: {summary['test']['auc']:.4g} (ignoring the inputs 0.5)" in printed

    train(tmp_path, "cut", **flags, total_rounds=summary["model_round"] + 1)
    cut = summary_of(train(tmp_path, "cut", **flags, total_rounds=40))
    assert (cut["weights_sha256"], cut["test"]) == (summary["weights_sha256"], summary["test"])


@pytest.mark.parametrize(("factors", "width"), [(1, 100), (20, 400), (2, 2)])
def test_the_default_model_s_curvature_is_bounded_however_columns_correlate(factors, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, factors)) @ rng.normal(size=(factors, width))
    inputs = own_data.Inputs((width,), "float32", (x + 0.1 * rng.normal(size=x.shape)).astype("f"))
    model = own_data.model_for("linear_mlp", inputs, 2, np.arange(500) % 2).build()
    with tf.GradientTape() as tape:
        logits = model(inputs.training_rows)[:, 0]
    (line,) = [w for w in model.trainable_weights if w.shape == (width, 2)]
    rows = tape.jacobian(logits, line.value)[..., 0]
    assert 1 < np.linalg.norm(rows, 2) ** 2 / 500 < 4.4


def test_the_area_under_the_curve_of_several_classes():
    rng = np.random.default_rng(0)
    y, chances = rng.integers(3, size=50), rng.dirichlet(np.ones(3), 8)[rng.integers(8, size=50)]
    expected = metrics.roc_auc_score(y, chances, multi_class="ovr")
    assert assessment.of_classes(y, chances)["auc"] == pytest.approx(expected)


def test_balanced_classes_count_alike_in_the_loss(tmp_path):
    flags = saved_table(tmp_path / "t.csv", x=0.5, y=[0] * 90 + [1] * 10)
    task = load_task(**flags, class_weights="balanced", num_clients=1)
    y = task.train.examples(0)[1]
    outputs = np.tile(np.log([0.8, 0.2], dtype="f"), (len(y), 1))
    assert float(task.model.loss()(y, outputs)) == pytest.approx(-np.log(0.8 * 0.2) / 2)
