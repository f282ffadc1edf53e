"""Corrections on a weight of which a batch reaches only some rows."""

import keras
import numpy as np
import pytest
from helpers import assert_close

import tff_fedopt
from tff_fedopt.client_work import Proximal

RATE, STRENGTH, DECAY = 0.1, 2.0, 0.5
TABLE = np.arange(1, 7, dtype="f")[:, None]
WORDS = np.array([1, 1, 4, 0, 4, 2, 2])
CLIENT = tff_fedopt.Batches.of((WORDS, np.zeros((len(WORDS), 1), "f")), 2)


def model_fn():
    layer = keras.layers.Embedding(6, 1, keras.initializers.Constant(TABLE))
    model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    return tff_fedopt.from_keras_model(model, keras.losses.MeanSquaredError(), CLIENT.element_spec)


class Decaying(Proximal):
    def correct(self, memory, step):
        pulled = super().correct(memory, step)
        return [g + DECAY * w for g, w in zip(pulled, step.weights, strict=True)]


@pytest.mark.parametrize(
    ("backend", "correction", "decay"),
    [("threads", Proximal, 0), ("xla", Proximal, 0), ("threads", Decaying, DECAY)],
)
def test_fedprox_pulls_back_the_rows_of_earlier_batches_too(backend, correction, decay):
    expected = TABLE.copy()
    for words, _ in CLIENT:
        gradient = STRENGTH * (expected - TABLE) + decay * expected
        np.add.at(gradient, words, 2 * expected[words] / len(words))
        expected -= RATE * gradient
    tff_fedopt.set_execution_context(backend)
    process = tff_fedopt.build_fed_avg(
        model_fn, client_learning_rate=RATE, corrections=[correction(STRENGTH)]
    )
    state = process.next(process.initialize(), [CLIENT]).state
    assert_close(state.global_model_weights.trainable, [expected])


@pytest.mark.parametrize("backend", ["threads", "xla"])
def test_scaffold_moves_every_row_at_every_step(backend):
    own, shared = np.cos(TABLE), np.sin(TABLE)
    expected = TABLE.copy()
    for words, _ in CLIENT:
        gradient = shared - own
        np.add.at(gradient, words, 2 * expected[words] / len(words))
        expected -= RATE * gradient
    tff_fedopt.set_execution_context(backend)
    process = tff_fedopt.build_scaffold(model_fn, client_learning_rate=RATE)
    state, client_state = process.initialize(), process.initial_client_state(1.0)
    state.client_work.corrections["scaffold"] = [shared]
    client_state.corrections["scaffold"] = [own]
    output = process.next(state, [CLIENT], [client_state])
    assert_close(output.state.global_model_weights.trainable, [expected])
    variate = own - shared + (TABLE - expected) / (RATE * len(CLIENT))
    assert_close(output.client_states[0].corrections["scaffold"], [variate])
