import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
import tree

from tff_fedopt.cli import train as train_command
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.tasks.catalog import TASKS

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "tff_fedopt"]
SMALL_VOCABULARY = {
    "stackoverflow_word": {"stackoverflow_word_vocab_size": 20},
    "stackoverflow_tag": {
        "stackoverflow_tag_word_vocab_size": 20,
        "stackoverflow_tag_tag_vocab_size": 8,
    },
}
layers = tf.keras.layers


def blobs(sizes=(30, 7, 18, 1, 24), features=6, seed=0):
    """Three separable classes, as each client's (x, y)."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(3, features))
    labels = [rng.integers(3, size=size) for size in sizes]
    return [((centres[y] + rng.normal(size=(len(y), features))).astype("f"), y) for y in labels]


def datasets(arrays, batch_size=8):
    return [tf.data.Dataset.from_tensor_slices(pair).batch(batch_size) for pair in arrays]


def classifier(make_layers=list, features=6):
    def model_fn():
        stack = [
            layers.Input((features,)),
            layers.Dense(8, "tanh"),
            *make_layers(),
            layers.Dense(3),
        ]
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential(stack),
            tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            (tf.TensorSpec([None, features]), tf.TensorSpec([None], tf.int64)),
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy("accuracy")],
        )

    return model_fn


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = tree.flatten(actual), tree.flatten(expected)
    assert len(actual) == len(expected) > 0
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def assert_identical(actual, expected):
    assert_close(actual, expected, tolerance=0)


def load_task(**given):
    settings = resolve.resolve({k: str(v) if isinstance(v, Path) else v for k, v in given.items()})
    return TASKS[settings.task].load(settings)


def as_flags(**given):
    return [f"--{name}={value}" for name, value in given.items()]


def train(root, name="run", **given):
    """`tff-fedopt train` in this process. Gives the results folder."""
    train_command.main(as_flags(root_output_dir=root, experiment_name=name, **given))
    return root / "results" / name


def run_command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, timeout=200, **options
    )


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def summary_of(results):
    return json.loads((results / "summary.json").read_text())


def metrics_of(results):
    rows = read_rows(results / "experiment.metrics.csv")
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in rows]


def numbers(results):
    rows = read_rows(results / "experiment.metrics.csv")
    return [{k: float(v) for k, v in row.items() if v and "seconds" not in k} for row in rows]


def computed(function, arrays):
    """In a graph, which may use our kernels."""
    from tff_fedopt.support.internals import c_api

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = [tf.compat.v1.placeholder(array.dtype, array.shape) for array in arrays]
        results = function(*fed)
        c_api.register_kernels()
        return session.run(results, dict(zip(fed, arrays, strict=True)))


def use_every_kernel(monkeypatch):
    """Also on models too small to repay it."""
    from tff_fedopt.backends.threads.rewrites import (
        contractions,
        convolutions,
        dropout,
        layers,
        products,
    )

    monkeypatch.setattr(dropout, "_FEWEST_NUMBERS", 1)
    monkeypatch.setattr(products, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(products, "_NARROWEST", 1)
    monkeypatch.setattr(contractions, "_FEWEST_NUMBERS", 1)
    monkeypatch.setattr(convolutions, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(layers, "_FEWEST_NUMBERS", 1)


def sampled(sample, others):
    """`TESTS=all` runs the others too."""
    return [*sample, *others] if os.getenv("TESTS") == "all" else list(sample)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("f") for shape in shapes]
