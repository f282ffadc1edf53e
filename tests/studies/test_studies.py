"""Sweeps, comparisons and reports. Every cluster here is on the loopback address."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time

import helpers
import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import read_rows

from tff_fedopt import InputError
from tff_fedopt.cli import compare, report, sweep
from tff_fedopt.studies import climb, cluster, search
from tff_fedopt.studies import sweep as sweeping
from tff_fedopt.studies.trial import Trial

SWEEP = [
    *helpers.as_flags(
        task="digits", algorithm="fedavg", model="linear", total_rounds=120, seeds="0,1", halvings=1
    ),
    "--vary=client_learning_rate=0.001,0.01,1e38",
    "--vary=server_learning_rate=0.5,1",
]


def in_process(trials):
    return [trial.perform() for trial in trials]


def test_points_and_edges():
    grid = [
        search.Axis.parse("a=1,2,3", lambda _, v: int(v)),
        search.Axis.parse("b=x,y", lambda _, v: v),
    ]
    assert [tuple(point.values()) for point in search.points(grid, None)] == [
        (a, b) for a in (1, 2, 3) for b in "xy"
    ]
    assert [search.edges(grid, {"a": a, "b": "x"}) for a in (1, 2, 3)] == [["a"], [], ["a"]]
    spread = [search.Axis.parse("a=0.001..10", lambda _, v: float(v))]
    drawn = search.points(spread, 400)
    assert drawn[:5] == search.points(spread, 5)
    assert np.percentile(np.log10([p["a"] for p in drawn]), [0, 50, 100]) == pytest.approx(
        [-3, -1, 1], abs=0.3
    )
    with pytest.raises(InputError, match="needs --random_points"):
        search.points(spread, None)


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
    candidates = sweeping.sweep(
        {"task": "digits", "total_rounds": 90}, points, [0, 1], tmp_path, perform, halvings=2
    )
    assert asked[1:] == [[(6, 30), (4, 30), (7, 30)] * 2, [(6, 90)] * 2]
    assert [s.status for s in candidates] == ["finished", *["stopped"] * 7, "diverged"]


def test_a_shortened_trial_has_the_rates_of_the_whole_run(tmp_path):
    def perform(trials):
        asked.update((t.settings.total_rounds, t.settings.client_learning_rate) for t in trials)
        return [{"status": "finished", "train_loss": 1.0}] * len(trials)

    asked, given = {}, {"task": "emnist_character", "algorithm": "fedadam", "total_rounds": 270}
    sweeping.sweep(given, [{"client_batch_size": 10}], [0], tmp_path, perform, halvings=1)
    assert asked == {90: 10**-1.5, 270: 10**-1.5}


def test_a_trial_equals_a_plain_run_and_is_never_judged_on_test_data(tmp_path, sample_data):
    given = {
        "task": "digits",
        "algorithm": "fedadam+fedprox",
        "server_lr_warmup_steps": 2,
        "total_rounds": 3,
    }
    Trial(given, tmp_path).perform()
    given |= {"client_learning_rate": 0.2, "server_learning_rate": 0.02, "proximal_strength": 1.0}
    trial = Trial(given, tmp_path)  # reuses what the first one traced
    result, summary = (
        trial.perform(),
        json.loads((helpers.train(tmp_path, **given) / "summary.json").read_text()),
    )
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
    assert sweeping.sweep(given, [{}], [0], tmp_path, in_process)[0].criterion == "train_loss"
    with pytest.raises(InputError, match="validates on its test split"):
        sweeping.sweep(given, [{}], [0], tmp_path, in_process, criterion="validation_loss")


def test_a_sweep_on_a_cluster_that_loses_a_worker_and_its_driver_matches_a_local_one(
    tmp_path, capsys
):
    sweep.main([*SWEEP, f"--root_output_dir={tmp_path}/local"])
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


def test_compare_and_report(tmp_path):
    data = tmp_path / "=<b>$\\bad$.npz"
    ((x, y),) = helpers.blobs([400])
    np.savez(data, x=x, y=y)
    options = helpers.as_flags(target=0.8, last_rounds=4)
    flags = helpers.as_flags(
        task="npz",
        data_path=data,
        total_rounds=8,
        rounds_per_eval=1,
        root_output_dir=tmp_path,
        seeds="0,1",
    )
    compare.main(
        [
            *flags,
            *options,
            "--algorithms=fedavg,fedprox",
            "--proximal_strength=0",
            "--tune=2",
            "--ceiling",
            "--diagnostics",
        ]
    )
    folder = tmp_path / "studies/npz_compare/report"
    table = pd.read_csv(folder / "table.csv", index_col=0)
    assert list(table.index) == ["fedavg", "fedprox", "centralised"]
    assert (
        table.loc["fedavg", "last rounds"] == table.loc["fedprox", "last rounds"]
    )  # the same cohorts and start
    assert {path.name for path in folder.glob("*.pdf")} == {
        "curves.pdf",
        "spread.pdf",
        "drift.pdf",
        "rates.pdf",
    }
    page = (folder / "report.html").read_text()
    assert "&lt;b&gt;" in page and "<b>" not in page and page.count('src="data:image/png') == 4

    runs = [
        helpers.train(
            tmp_path / "plain",
            f"seed{n}",
            task="npz",
            data_path=data,
            total_rounds=8,
            rounds_per_eval=1,
            seed=n,
        )
        for n in (0, 1)
    ]
    report.main([str(tmp_path / "plain"), f"--report_dir={tmp_path}/again", *options])
    (row,) = pd.read_csv(tmp_path / "again/table.csv").to_dict("records")
    curves = [
        pd.read_csv(run / "experiment.metrics.csv")["evaluation/eval/accuracy"].dropna()
        for run in runs
    ]
    tests = [json.loads((run / "summary.json").read_text())["test"]["accuracy"] for run in runs]
    assert (row["test"], row["test sd"]) == pytest.approx((np.mean(tests), np.std(tests, ddof=1)))
    assert row["last rounds"] == pytest.approx(np.mean([curve[5:] for curve in curves]))
    assert row["rounds to target"] == np.mean([np.argmax(curve >= 0.8) for curve in curves])

    with pytest.raises(InputError, match="no effect on any of these"):
        compare.main([*flags, "--algorithms=fedavg", "--scaffold_option=1"])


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
        with cluster.performer(None, None) as perform:
            return perform([trial])

    ((x, y),) = helpers.blobs([100])
    with pytest.raises(InputError, match="not a finite number"):
        finished("a.npz", np.nan)
    assert finished("a.npz", 0) == finished("a.npz", 0)
    with pytest.raises(InputError, match=r"a\.npz has changed since the study"):
        finished("a.npz", 1)
    finished("b.npz", 1)
    with pytest.raises(InputError, match="on different data"):
        report.main([str(tmp_path), f"--report_dir={tmp_path}/report"])


@pytest.mark.parametrize("best", [(0.01, 10.0), (0.316, 0.001)])
def test_climbing_finds_the_lowest_point_even_from_where_all_diverge(best):
    def judge(points):
        tried.extend(tuple(point.values()) for point in points)
        losses = [np.sum(np.log(np.divide(list(p.values()), best)) ** 2) for p in points]
        return [
            sweeping.Candidate(p, 1, "", np.inf if p["client_learning_rate"] > 0.5 else x, "", [])
            for p, x in zip(points, losses, strict=True)
        ]

    tried, start = [], {"client_learning_rate": 9.0, "server_learning_rate": 0.1}
    candidates = climb.climb({"task": "digits", **start}, judge)
    assert tuple(candidates[0].point.values()) == best and len(set(tried)) == len(tried)
    assert not search.edges(climb.axes_of(candidates), candidates[0].point)


def test_climbing_follows_a_valley_in_which_the_rates_trade_off():
    def judge(points):
        logs = [np.log10(list(point.values())) for point in points]
        losses = [100 * (client + server + 1) ** 2 + server**2 for client, server in logs]
        return [
            sweeping.Candidate(p, 1, "", x, "", []) for p, x in zip(points, losses, strict=True)
        ]

    start = {"task": "digits", "client_learning_rate": 0.01, "server_learning_rate": 10.0}
    assert tuple(climb.climb(start, judge)[0].point.values()) == (0.1, 1.0)


def test_a_trial_shorter_than_one_that_has_run_is_judged_at_its_own_length(tmp_path):
    def performed(rounds, folder):
        return Trial(
            {"task": "digits", "model": "linear", "total_rounds": rounds}, folder
        ).perform()

    long = performed(3, tmp_path)
    assert performed(1, tmp_path) == performed(1, tmp_path / "alone") != long


def test_workers_that_share_a_card_share_its_memory():
    found = [tuple(e.values()) for e in cluster.worker_environments(3, ["a", "b"])]
    assert found == [("a", "0.375"), ("b", "0.750"), ("a", "0.375")]
    assert cluster.worker_environments(None, []) == [{}] * len(os.sched_getaffinity(0))


def test_workers_end_without_a_traceback(sample_data, tmp_path, capfd):
    given = {
        "task": "stackoverflow_tag",
        "data_dir": str(sample_data),
        **helpers.SMALL_VOCABULARY["stackoverflow_tag"],
        "total_rounds": 1,
    }
    with cluster.performer(None, 1) as perform:
        assert perform([Trial(given, tmp_path)])[0]["status"] == "finished"
    assert "Traceback" not in capfd.readouterr().err
