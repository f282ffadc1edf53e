"""`simulate` goes on from an earlier result, or from its state."""

import functools

import helpers
import pytest
from helpers import assert_identical

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.training import client_store, simulation
from tff_fedopt.training.client_store import ClientStore

CLIENTS = dict(enumerate(helpers.blobs((9, 7, 12, 1, 5, 8))))


@pytest.fixture(scope="module")
def run():
    model_fn = helpers.classifier(lambda: [helpers.layers.Dropout(0.3)])
    process = tff_fedopt.build_scaffold(model_fn, client_learning_rate=0.1)
    return functools.partial(
        tff_fedopt.simulate, process, CLIENTS, clients_per_round=3, batch_size=4
    )


@pytest.mark.parametrize(
    ("memory_bytes", "file_bytes"),
    [(1 << 30, 1 << 30), (700, 1 << 30), (700, 0)],
    ids=["in memory", "partly in the database", "partly in files"],
)
def test_a_run_in_pieces_is_the_whole_run(run, memory_bytes, file_bytes, monkeypatch):
    whole = run(rounds=7)
    store = functools.partial(ClientStore, memory_bytes=memory_bytes)
    monkeypatch.setattr(simulation, "ClientStore", store)
    monkeypatch.setattr(client_store, "_FILE_BYTES", file_bytes)
    first = run(rounds=2)
    for _ in range(2):  # going on leaves the earlier result as it was
        last = run(rounds=2, resume=run(rounds=3, resume=first))
        assert last.cohorts == whole.cohorts
        assert_identical((last.state, last.metrics), (whole.state, whole.metrics))
    with pytest.raises(InputError, match="needs the seed"):
        run(rounds=1, resume=first, seed=1)


def test_from_a_state_come_new_cohorts_and_variates_that_agree_with_the_clients(run):
    whole, first = run(rounds=3), run(rounds=2)
    after = run(rounds=1, state=first.state)
    assert after.cohorts == whole.cohorts[2:]
    fresh = run.args[0].initialize().client_work.corrections
    zeroed = first.state._replace(client_work=first.state.client_work._replace(corrections=fresh))
    assert_identical(after.state, run(rounds=1, state=zeroed).state)
