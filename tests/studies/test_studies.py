"""Sweeps, comparisons and reports. Every cluster here is on the loopback address."""

import functools
import json
import os
import runpy
import socket
import subprocess
import sys
import time

import helpers
import numpy as np
import psutil
import pytest
from helpers import read_rows

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.backends import clusters
from tff_fedopt.cli import report, sweep
from tff_fedopt.experiment.assembly import experiment
from tff_fedopt.studies import axes, search, workers
from tff_fedopt.studies.trial import Trial

SWEEP = [
    *helpers.as_flags(
        task="digits", algorithm="fedavg", model="linear", total_rounds=120, seeds="0,1", halvings=1
    ),
    "--vary=client_learning_rate=0.001,0.01,1e38",
    "--vary=server_learning_rate=0.5,1",
]


def plan_of(trials):
    yield trials
    return trials


def outcome(plan, perform=lambda trials: [trial.perform() for trial in trials]):
    results = None
    try:
        while True:
            results = perform(plan.send(results))
    except StopIteration as end:
        return end.value


def test_points_and_edges():
    a = "client_batch_size"
    grid = axes.read([f"{a}=1,2,3", "model=x,y"])
    assert [tuple(point.values()) for point in axes.points(grid, None)] == [
        (a, b) for a in (1, 2, 3) for b in "xy"
    ]
    assert [axes.edges(grid, {a: size, "model": "x"}) for size in (1, 2, 3)] == [[a], [], [a]]
    spread = axes.read({"clipping_norm": "0.001..10"})
    drawn = axes.points(spread, 400)
    assert drawn[:5] == axes.points(spread, 5)
    assert np.percentile(
        np.log10([p["clipping_norm"] for p in drawn]), [0, 50, 100]
    ) == pytest.approx([-3, -1, 1], abs=0.3)
    with pytest.raises(InputError, match="with --random_points"):
        axes.points(spread, None)


def test_halving_keeps_the_best_third_and_a_diverged_point_never_wins(tmp_path):
    def perform(trials):
        asked.append([(t.given["client_batch_size"], t.given["total_rounds"]) for t in trials])
        losses = [abs(t.given["client_batch_size"] - 5.1) for t in trials]
        diverged = [(t.given["client_batch_size"], t.given["seed"]) == (5, 1) for t in trials]
        return [
            {"status": "diverged"} if d else {"status": "finished", "train_loss": x}
            for x, d in zip(losses, diverged, strict=True)
        ]

    asked, points = [], [{"client_batch_size": size} for size in range(1, 10)]
    given = {"task": "digits", "total_rounds": 90}
    plan = search.judged(given, points, seeds=[0, 1], folder=tmp_path, halvings=2)
    candidates = outcome(plan, perform)
    assert asked[1:] == [[(6, 30), (4, 30), (7, 30)] * 2, [(6, 90)] * 2]
    assert [s.status for s in candidates] == ["finished", *["stopped"] * 7, "diverged"]


def test_a_shortened_trial_has_the_rates_of_the_whole_run(tmp_path):
    def perform(trials):
        asked.update((t.settings.total_rounds, t.settings.client_learning_rate) for t in trials)
        return [{"status": "finished", "train_loss": 1.0}] * len(trials)

    asked, given = {}, {"task": "emnist_character", "algorithm": "fedadam", "total_rounds": 270}
    points = [{"client_batch_size": 10}]
    outcome(search.judged(given, points, seeds=[0], folder=tmp_path, halvings=1), perform)
    assert asked == {90: 10**-1.5, 270: 10**-1.5}


def test_a_trial_equals_a_plain_run_and_is_never_judged_on_test_data(
    tmp_path, sample_data, monkeypatch
):
    given = {
        "task": "digits",
        "algorithm": "fedadam+fedprox",
        "server_lr_warmup_steps": 2,
        "total_rounds": 3,
    }
    Trial(given, tmp_path).perform()
    given |= {"client_learning_rate": 0.2, "server_learning_rate": 0.02, "proximal_strength": 1.0}
    given |= {"server_adam_epsilon": 0.1, "seed": 1, "partition_alpha": 1.0}
    monkeypatch.setattr(experiment, "process_for", lambda *_: pytest.fail("it was traced again"))
    trial = Trial(given, tmp_path)  # reuses what the first one traced
    result = trial.perform()
    monkeypatch.undo()
    summary = helpers.summary_of(helpers.train(tmp_path, **given))
    assert (
        json.loads(trial.outputs.summary.read_text())["weights_sha256"] == summary["weights_sha256"]
    )
    assert result["validation_loss"] == summary["validation"]["loss"]

    given = {
        "task": "emnist_character",
        "data_dir": str(sample_data),
        "emnist_character_model_id": "logistic",
        "total_rounds": 1,
    }
    judged = functools.partial(search.judged, given, [{}], seeds=[0], folder=tmp_path)
    assert outcome(judged())[0].criterion == "train_loss"
    with pytest.raises(InputError, match="validates on its test split"):
        outcome(judged(criterion="validation_loss"))


def test_a_sweep_on_a_cluster_that_loses_a_worker_and_its_driver_matches_a_local_one(
    tmp_path, capsys
):
    sweep.main([*SWEEP, f"--root_output_dir={tmp_path}/local", "--workers=0"])
    assert "--client_learning_rate=0.01 --server_learning_rate=1.0" in capsys.readouterr().out
    expected = read_rows(tmp_path / "local/studies/digits_sweep/sweep.csv")
    assert [row["status"] for row in expected] == ["finished"] * 2 + ["stopped"] * 2 + [
        "diverged"
    ] * 2
    assert (
        tmp_path / "local/studies/digits_sweep/results" / expected[0]["run"] / "model.keras"
    ).exists()

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    dask, loopback = (
        [sys.executable, "-m", "dask"],
        ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
    )
    flags = [*SWEEP, f"--root_output_dir={tmp_path}/cluster", f"--scheduler=127.0.0.1:{port}"]
    worker = [*dask, "worker", f"127.0.0.1:{port}", "--nthreads=1", "--no-nanny", *loopback]
    commands = [
        [*dask, "scheduler", f"--port={port}", *loopback],
        worker,
        worker,
        [*helpers.COMMAND, "sweep", *flags],
    ]
    processes = [
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    records, deadline = tmp_path / "cluster/studies/digits_sweep/trials", time.time() + 180
    try:
        for victim, finished in ((processes[1], 2), (processes[3], 7)):
            while len(list(records.glob("fed*.json"))) < finished:
                assert time.time() < deadline and processes[3].poll() is None
                time.sleep(0.02)
            victim.kill()
        before = {path: path.stat().st_mtime_ns for path in records.glob("fed*_40.json")}
        sweep.main(flags)
    finally:
        for process in processes:
            if process.poll() is None:
                process.kill()
            process.wait()
    assert read_rows(records.parent / "sweep.csv") == expected
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_every_trial_is_checked_before_the_first_one_runs(tmp_path):
    given = {"task": "digits", "model": "linear", "workers": 0, "root_output_dir": tmp_path}
    with pytest.raises(InputError, match="would each remove the client's drift"):
        tff_fedopt.compare(**given, algorithms=["fedavg", "scaffold+feddyn"])
    with pytest.raises(InputError, match="needs --algorithm=scaffold, and that is fedavg"):
        tff_fedopt.compare(**given, algorithms=["fedavg"], scaffold_option=1)
    assert not list(tmp_path.rglob("*.npz"))


def test_a_sweep_has_a_best_for_each_problem_and_none_among_them(tmp_path):
    vary = {"partition_alpha": [0.1, 100], "client_learning_rate": [1e-5, 0.1]}
    study = tff_fedopt.sweep(
        task="digits",
        model="linear",
        total_rounds=2,
        seeds=[0],
        workers=0,
        root_output_dir=tmp_path,
        vary=vary,
    )
    chosen = [[run.summary["settings"][name] for name in vary] for run in study.best]
    assert chosen == [[0.1, 0.1], [100, 0.1]] and list(study.table["best"]) == [True, False] * 2
    assert study.best[0].model.count_params() == 650


@pytest.mark.parametrize(
    "paper", ["reddi", "scaffold", "fedprox", "fednova", "claims", "csv_presets"]
)
def test_the_papers_flag_files_parse(paper, monkeypatch):
    monkeypatch.chdir(helpers.ROOT)
    monkeypatch.syspath_prepend("experiments")
    import arms

    plans, main = [], arms.main
    monkeypatch.setattr(
        arms,
        "main",
        lambda doc, name, _, *own: main(doc, name, lambda plan, **_: plans.append(plan), *own),
    )
    for setting in ("full", "reduced"):
        monkeypatch.setattr(
            sys, "argv", ["", f"--flagfile=experiments/flags/{paper}.{setting}.flags"]
        )
        runpy.run_path(f"experiments/{paper}.py", run_name="__main__")
    assert [plan.folder.name for plan in plans] == [f"{paper}_full", f"{paper}_reduced"]


def test_vgg11_has_the_papers_size():
    assert (
        runpy.run_path(str(helpers.ROOT / "experiments/vgg.py"))["vgg11"](
            (32, 32, 3), 10
        ).count_params()
        == 9_750_922
    )


def test_a_study_refuses_changed_data_and_a_report_mixed_data(tmp_path):
    def finished(name, offset):
        np.savez(tmp_path / name, x=x + offset, y=y)
        trial = Trial(
            {"task": "npz", "data_path": str(tmp_path / name), "total_rounds": 1}, tmp_path
        )
        if not trial.result():
            trial.perform()
        with workers.opened(None, 0) as here:
            return here.run([plan_of([trial])])[0][0].result()

    ((x, y),) = helpers.blobs([100])
    with pytest.raises(InputError, match="not a finite number"):
        finished("a.npz", np.nan)
    assert finished("a.npz", 0) == finished("a.npz", 0)
    with pytest.raises(InputError, match=r"a\.npz has changed since the study"):
        finished("a.npz", 1)
    finished("b.npz", 1)
    with pytest.raises(InputError, match="on different data"):
        report.main([str(tmp_path), f"--report_dir={tmp_path}/report"])


def climbed(start, loss, budget=None):
    def judge(points):
        yield []
        tried.extend(tuple(point.values()) for point in points)
        return [search.Candidate(p, 1, "", loss(np.log10([*p.values()])), "", []) for p in points]

    tried, names = [], [*search.RATES, "server_adam_epsilon"]
    candidates = outcome(search.climbed(dict(zip(names, start, strict=False)), judge, budget))
    assert len(set(tried)) == len(tried) == (budget or len(tried))
    return candidates


@pytest.mark.parametrize("best", [(0.01, 10.0), (0.316, 0.001)])
def test_climbing_finds_the_lowest_point_even_from_where_all_diverge(best):
    candidates = climbed(
        (9.0, 0.1), lambda at: np.inf if at[0] > -0.3 else np.sum((at - np.log10(best)) ** 2)
    )
    assert tuple(candidates[0].point.values()) == best
    assert not axes.edges(search.axes_of(candidates), candidates[0].point)


def test_climbing_follows_a_valley_in_which_the_rates_trade_off():
    candidates = climbed((0.01, 10.0), lambda at: 100 * (at.sum() + 1) ** 2 + at[1] ** 2)
    assert tuple(candidates[0].point.values()) == (0.1, 1.0)


@pytest.mark.parametrize("best", [(0.1, 0.01, 1e-3), (0.0316, 0.1, 1e-5)])
def test_a_budget_is_spent_whole_and_reaches_epsilon(best):
    candidates = climbed((0.1, 0.01, 1e-3), lambda at: np.sum((at - np.log10(best)) ** 2), 12)
    assert tuple(candidates[0].point.values()) == best


def test_a_trial_shorter_than_one_that_has_run_is_judged_at_its_own_length(tmp_path):
    def performed(rounds, folder):
        return Trial(
            {"task": "digits", "model": "linear", "total_rounds": rounds}, folder
        ).perform()

    long = performed(3, tmp_path)
    assert performed(1, tmp_path) == performed(1, tmp_path / "alone") != long


def test_workers_that_share_a_card_share_its_memory():
    found = [tuple(e.values()) for e in clusters.worker_environments(3, ["a", "b"])]
    assert found == [("a", "0.375"), ("b", "0.750"), ("a", "0.375")]
    assert clusters.worker_environments(None, []) == [{}] * len(os.sched_getaffinity(0))


def test_workers_end_without_a_traceback(sample_data, tmp_path, capfd):
    given = {
        "task": "stackoverflow_tag",
        "data_dir": str(sample_data),
        **helpers.SMALL_VOCABULARY["stackoverflow_tag"],
        "total_rounds": 1,
    }
    with workers.opened(None, 1) as one:
        ((trial,),) = one.run([plan_of([Trial(given, tmp_path)])])
    assert trial.result()["status"] == "finished"
    assert "Traceback" not in capfd.readouterr().err
