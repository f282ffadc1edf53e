"""Frozen weights are held once, and text is read."""

import json

import helpers
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import assert_identical, sampled
from keras import layers

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.experiment.settings.optimization import OTHER_PARTS, SERVER_PARTS

CLIENTS = dict(enumerate(helpers.blobs([20, 12, 9], features=600)))
LINES = ["A fine, good film", "Dull and bad", "good fun\nall round", "", "so bad"]
TOKENIZING = """import keras
def reader(shape, outputs):
    words = keras.layers.TextVectorization(vocabulary=["good", "bad"])
    stack = [words, keras.layers.Embedding(4, 4), keras.layers.GlobalMaxPool1D()]
    return keras.Sequential([keras.Input(shape, dtype="string"), *stack, keras.layers.Dense(2)])
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pretrained():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((600,)), layers.Dense(500, "tanh"), layers.Dense(3)])
    model.layers[0].enable_lora(1)
    return model


@pytest.mark.parametrize(
    ("algorithm", "backend"),
    sampled(
        [("fedadam+scaffold", "threads"), ("fedadam", "xla")],
        [
            (name, backend)
            for name in (*SERVER_PARTS, *OTHER_PARTS)
            for backend in ("threads", "xla")
            if backend == "threads" or name not in ("median", "trimmed_mean")
        ],
    ),
)
def test_only_the_adapters_train_travel_and_are_checkpointed(algorithm, backend, tmp_path):
    model = pretrained()
    given = {
        "algorithm": algorithm,
        "backend": backend,
        "client_learning_rate": 0.01,
        "rounds_per_eval": 1,
    }
    run = tff_fedopt.train(model=model, clients=CLIENTS, total_rounds=1, **given)
    run = tff_fedopt.train(resume=run, total_rounds=2)
    assert_identical(
        run.model.non_trainable_weights[0].numpy(), model.non_trainable_weights[0].numpy()
    )
    if run.summary["model_round"]:
        assert np.any(run.model.layers[0].lora_kernel_b.numpy())
    trained, frozen = 4 * (600 + 500 + 500 + 501 * 3), 4 * 600 * 500
    assert run.summary["bytes_down"] / (2 * 3 * trained) in (1, 2, 3, 4)
    sizes = {p.name: p.stat().st_size for p in (tmp_path / "runs/checkpoints").rglob("*.npz")}
    assert sizes.pop("frozen.npz") > frozen > 10 * max(sizes.values())


def test_every_round_shares_one_copy_of_a_frozen_weight():
    def model_fn():
        spec = tf.TensorSpec([None, 600]), tf.TensorSpec([None], tf.int64)
        return tff_fedopt.from_keras_model(
            pretrained(), keras.losses.SparseCategoricalCrossentropy(True), spec
        )

    process, states = tff_fedopt.build_fed_adam(model_fn, client_learning_rate=0.1), []
    tff_fedopt.simulate(
        process, CLIENTS, rounds=2, batch_size=8, on_round=lambda _, s, __: states.append(s)
    )
    assert np.shares_memory(*(state.global_model_weights.non_trainable[0] for state in states))


def test_adapters_that_keras_saved_as_zeros_still_learn():
    pretrained().save("merged.keras")
    assert not np.any(keras.models.load_model("merged.keras").layers[0].lora_kernel_a.numpy())
    run = tff_fedopt.train(model="merged.keras", clients=CLIENTS, total_rounds=2)
    assert np.any(run.model.layers[0].lora_kernel_b.numpy())


def reviews():
    rows = np.arange(200)
    text = np.array(LINES, object)[rows % 5]
    return pd.DataFrame(
        {"review": text, "user": rows % 4, "liked": ["good" in line for line in text]}
    )


def test_the_default_model_reads_text_beside_other_columns_and_is_saved_to_take_it_raw(tmp_path):
    frame = reviews().assign(shop=list("pq") * 100, price=np.sqrt(np.arange(200)))
    frame.to_csv("reviews.csv", index=False)
    given = {
        "task": "csv",
        "data_path": "reviews.csv",
        "label_column": "liked",
        "client_column": "user",
    }
    results = helpers.train(tmp_path, **given, text_columns="Review", total_rounds=30)
    model = keras.models.load_model(results / "model.keras")
    logits = model.predict({name: frame[name].to_numpy() for name in model.input}, verbose=0)
    assert list(logits.argmax(1) == 1) == list(frame["liked"])
    expected = helpers.summary_of(results)["test"]["loss"]
    assert tff_fedopt.evaluate(results).summary["loss"] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match="holds the clients' words"):
        helpers.train(tmp_path, "private", **given, text_columns="review", privacy="dp")


def test_a_models_own_tokenizer_runs_once_so_that_xla_can_train_it_on_leafs_text(tmp_path):
    users = {
        str(user): {
            "x": [["id", "date", line] for line in rows["review"]],
            "y": rows["liked"].astype(int).tolist(),
        }
        for user, rows in reviews().groupby("user")
    }
    (tmp_path / "tweets.json").write_text(json.dumps({"user_data": users}))
    (tmp_path / "own.py").write_text(TOKENIZING)
    given = {"task": "leaf", "data_path": "tweets.json", "model": "own.py:reader", "backend": "xla"}
    with pytest.raises(InputError, match="has 3 fields of text"):
        tff_fedopt.train(**given)
    run = tff_fedopt.train(**given, text_columns=[3], total_rounds=40, server_learning_rate=0.1)
    model = keras.models.load_model(run.folder / "model.keras")
    assert list(
        model.predict(np.array(["Good, really", "bad one"], object), verbose=0).argmax(1)
    ) == [1, 0]
