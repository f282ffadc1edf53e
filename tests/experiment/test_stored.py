"""What earlier formats stored still opens. The first is of Python 3.11 and Keras 2.14."""

import json
import shutil

import helpers
import numpy as np
import pytest
import stored_inputs
from helpers import metrics_of, summary_of, train

from tff_fedopt import InputError, evaluate, load_model
from tff_fedopt.backends import clusters
from tff_fedopt.cli.main import main
from tff_fedopt.data.clients import digest

STORED = helpers.ROOT / "tests/stored/format_1_tasks"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored_inputs.write(tmp_path)
    return shutil.copytree(STORED, tmp_path / "runs")


@pytest.mark.parametrize("name", stored_inputs.RUNS)
def test_a_run_goes_on_as_that_release_would_have(runs, name):
    results = train(runs, name, **stored_inputs.RUNS[name], total_rounds=6)
    assert metrics_of(results)[:4] == metrics_of(STORED / "results" / name)[:4]
    expected = json.loads((STORED / "test_loss_at_round_6.json").read_text())[name]
    assert summary_of(results)["test"]["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", stored_inputs.RUNS)
def test_a_model_serves_as_initial_weights(runs, name):
    stored = runs / "results" / name
    flags = stored_inputs.RUNS[name] | {"initial_weights": stored / "model.keras"}
    first_row = metrics_of(train(runs, "warm", **flags, total_rounds=1))[0]
    expected = summary_of(stored)["validation"]["loss"]
    assert float(first_row["evaluation/eval/loss"]) == pytest.approx(expected, rel=1e-5)


def test_a_model_loads_whole_and_predicts():
    model = load_model(STORED / "results/table/model.keras")
    assert digest(model.get_weights()) == summary_of(STORED / "results/table")["weights_sha256"]
    rows = {"age": [21.0, 79.0], "ward": ["ICU", "MÉDECINE"], "admitted": [19730.0] * 2}
    assert model({k: np.array(v) for k, v in rows.items()}).numpy().argmax(1).tolist() == [0, 1]


def test_a_model_of_other_shapes_is_refused(runs):
    with pytest.raises(InputError, match=r"their shapes are .*784"):
        train(runs, task="digits", initial_weights=runs / "results/handwriting/model.keras")


def test_a_study_repeats_no_trial(runs, monkeypatch):
    monkeypatch.setattr(clusters, "connected", lambda *_: pytest.fail("a trial was run again"))
    table = runs / "studies/digits_sweep/sweep.csv"
    expected = helpers.read_rows(table)
    table.unlink()
    main(["sweep", *stored_inputs.STUDY])
    assert helpers.read_rows(table) == expected


def test_results_are_reported(runs, capsys):
    main(["report", "runs/results/table", "runs/results/own_model"])
    accuracy = summary_of(runs / "results/table")["test"]["accuracy"]
    assert f"{accuracy:.3g}" in capsys.readouterr().out


def test_a_run_is_scored_again(runs):
    expected = summary_of(runs / "results/table")["test"]["loss"]
    assert evaluate(runs / "results/table").summary["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_checkpoint_of_format_2_goes_on_with_its_frozen_weights(runs):
    stored = STORED.with_name("format_2")
    shutil.copytree(stored, runs, dirs_exist_ok=True)
    results = train(runs, "frozen", **stored_inputs.RUNS["table"], total_rounds=6)
    expected = json.loads((stored / "test_loss_at_round_6.json").read_text())
    assert summary_of(results)["test"]["loss"] == pytest.approx(expected, rel=1e-4)
