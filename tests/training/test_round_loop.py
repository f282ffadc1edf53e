"""Cohorts, batches and the store of client states."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tff_fedopt import Batches, InputError, LocalWork, Sampling
from tff_fedopt.training import tables
from tff_fedopt.training.client_store import ClientStore
from tff_fedopt.training.federation import Federation


def test_cohorts_follow_the_reference_trainers_generator():
    state = np.random.RandomState(7).randint(1, 2**31 - 2)
    for round_number in range(1, 5):
        state = state * 16807 % (2**31 - 1)
        expected = np.random.RandomState(state).choice(list("abcdefghij"), 4, replace=False)
        assert ["abcdefghij"[i] for i in Sampling().cohort(10, 4, 7, round_number, None)] == list(
            expected
        )


def test_stragglers_do_fewer_epochs_or_are_dropped():
    cohort, seen = np.arange(10), set()
    for round_number in range(30):
        kept = LocalWork(5, straggler_fraction=0.7).jobs(cohort, cohort, 0, round_number)
        dropped = LocalWork(5, straggler_fraction=0.7, drop_stragglers=True).jobs(
            cohort, cohort, 0, round_number
        )
        assert [job for job in kept if job.epochs == 5] == dropped and len(dropped) == 3
        seen |= {job.epochs for job in kept}
    assert seen == {1, 2, 3, 4, 5}
    assert {job.epochs for job in LocalWork(2, 4).jobs(np.arange(99), range(99), 0, 1)} == {2, 3, 4}


def test_impossible_cohorts_are_refused():
    with pytest.raises(InputError, match="only 3 training clients"):
        Federation(range(3), None, None, 4, 0, 0, Sampling(), LocalWork())
    with pytest.raises(InputError, match="at least two"):
        LocalWork(straggler_fraction=0.5)


@given(st.integers(0, 30), st.integers(1, 8), st.integers(1, 3), st.integers(0, 20))
def test_each_epoch_has_every_row_once(size, batch_size, epochs, cap):
    batches = Batches.of(
        np.arange(size), batch_size, epochs=epochs, shuffle=np.random.default_rng(0)
    )
    listed, per_epoch = [batch.tolist() for batch in batches], -(-size // batch_size)
    assert len(listed) == len(batches) == epochs * per_epoch
    for epoch in range(epochs):
        rows = [row for batch in listed[epoch * per_epoch :][:per_epoch] for row in batch]
        assert sorted(rows) == list(range(size))
    assert [batch.tolist() for batch in batches.repeat(2).take(cap)] == (listed * 2)[:cap]


actions = st.one_of(st.integers(0, 5), st.sampled_from(["save", "crash", "crash while saving"]))


@given(st.lists(actions, max_size=30), st.sampled_from([0, 2, 9]), st.sampled_from([1, 40_000]))
def test_the_store_returns_to_its_last_checkpoint_after_a_crash(
    tmp_path_factory, script, held, size
):
    memory = held * (8 * size + 4)
    path = tmp_path_factory.mktemp("store") / "clients.sqlite"
    store, now, saved, saved_round = ClientStore(path, 0, memory), {}, {}, 0
    for round_number, action in enumerate(script, 1):
        if action == "save":
            assert store.save(round_number) == len(now)
            store.forget_before(saved_round)
            saved, saved_round = dict(now), round_number
        elif isinstance(action, str):
            if action == "crash while saving":
                store.save(round_number)
            store.close()
            store, now = ClientStore(path, saved_round, memory), dict(saved)
        else:
            store.put(action, [np.full(size, round_number), np.float32(0.5)])
            now[action] = round_number
        states = {client: store.get(client) for client in range(6)}
        assert {client: int(state[0][-1]) for client, state in states.items() if state} == now
    store.close()


LARGE = [np.arange(40_000)]


def test_the_store_keeps_only_the_files_that_a_checkpoint_needs(tmp_path):
    store = ClientStore(tmp_path / "clients.sqlite")
    for round_number in (1, 2, 3):
        store.put(7, LARGE)
        store.save(round_number)
    store.forget_before(2)
    store.close()
    assert {file.name for file in (tmp_path / "clients").iterdir()} == {"7_1.arrays", "7_2.arrays"}


def test_a_state_that_is_cut_short_or_missing_is_named(tmp_path):
    store = ClientStore(tmp_path / "clients.sqlite", memory_bytes=0)
    store.put(7, LARGE)
    store.save(1)
    (file,) = (tmp_path / "clients").iterdir()
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"7_0\.arrays is damaged"):
        store.get(7)
    store.close()
    file.unlink()
    with pytest.raises(InputError, match=r"missing: .*7_0\.arrays"):
        ClientStore(tmp_path / "clients.sqlite", 1)


def test_a_state_that_could_not_be_written_fails_the_checkpoint(tmp_path):
    store = ClientStore(tmp_path / "clients.sqlite", memory_bytes=0)
    (tmp_path / "clients" / "7_0.arrays").mkdir(parents=True)
    store.put(7, LARGE)
    for _ in range(2):
        with pytest.raises(IsADirectoryError):
            store.save(1)
    store.close()


def test_a_run_too_large_for_the_disk_is_refused_with_the_figure(tmp_path):
    with pytest.raises(InputError, match=r"16\.0 MB of state for each .* 5,472,000\.0 GB in all"):
        ClientStore(tmp_path / "clients.sqlite").check_room(342_000_000, 16_000_000)


def test_a_table_drops_later_and_half_written_rows_and_gains_columns(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("round_num,a\n1,x\n2,y\n1")
    tables.RoundTable(path, 1).append([{"round_num": 2, "b": tables.as_text("=1+1")}])
    assert path.read_text().splitlines() == ["round_num,a,b", "1,x,", "2,,'=1+1"]
