"""Tiny clients are scored in stacks, and get the figures that Keras gives each."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tff_fedopt
from tff_fedopt.data.clients import ArrayClients
from tff_fedopt.learning.evaluation import Evaluator
from tff_fedopt.model_view.view import ModelView
from tff_fedopt.training import scoring

CASES = {  # the first two mix a batch's rows, so one large batch would give other figures
    "masked": lambda: [layers.Embedding(5, 3, mask_zero=True), layers.Dense(5)],
    "centred": lambda: [layers.Embedding(5, 5), layers.Lambda(lambda x: x - tf.reduce_mean(x, 0))],
    "recurrent": lambda: [layers.Embedding(5, 3), layers.GRU(5, return_sequences=True)],
}


@pytest.mark.parametrize("case", CASES)
def test_each_clients_figures(case, monkeypatch):
    monkeypatch.setattr(scoring, "_FEWEST_TO_STACK", 1)
    rng, sizes = np.random.default_rng(0), [2, 1, 2, 150, 3, 1]
    x, y = rng.integers(1, 5, size=(2, sum(sizes), 4))
    x[::2, -2:] = 0
    split = ArrayClients(list("abcdef"), sizes, (x, y))
    loss = keras.losses.SparseCategoricalCrossentropy(True)

    def make():
        return keras.Sequential([keras.Input((4,), dtype="int64"), *CASES[case]()])

    spec = (tf.TensorSpec([None, 4], tf.int64),) * 2
    evaluator, model = (
        Evaluator(ModelView(lambda: tff_fedopt.from_keras_model(make(), loss, spec))),
        make(),
    )
    alone = []

    def evaluate(weights, data):
        alone.extend(data)
        return evaluator.evaluate(weights, data)

    scorer = scoring.Scorer(evaluate, evaluator.finalize, evaluator.evaluate_stacks)
    score = scorer((model.get_weights(), []), split, np.arange(6))
    expected = [
        sum(len(b) * loss(b, model(a)) for a, b in scoring.batches_of(split, client)) / size
        for client, size in enumerate(sizes)
    ]
    np.testing.assert_allclose(score.by_client["loss"], expected, rtol=1e-5)
    assert score.metrics["loss"] == pytest.approx(np.average(expected, weights=sizes), rel=1e-5)
    assert list(score.by_client["client"]) == split.ids and (len(alone) == 1 or case == "recurrent")
