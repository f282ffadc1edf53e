"""A comparison's table and figures."""

import json
import shutil
import subprocess

import helpers
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from pytest import approx

import tff_fedopt
from tff_fedopt.cli import report

NASTY = r"[a_1] & 50% $\bad$ <b> β"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    ((x, y),) = helpers.blobs([600], features=2)
    np.savez(data := root / "=<b>$\\bad$.npz", x=x, y=y)
    return tff_fedopt.compare(
        task="npz",
        data_path=data,
        model="linear",
        root_output_dir=root,
        total_rounds=8,
        rounds_per_eval=1,
        target=0.3,
        last_rounds=4,
        workers=0,
        algorithms=["fedavg", "fedadam"],
        vary={"partition_alpha": [0.1, 100]},
        seeds=[0, 1],
        tune=2,
        label={"fedadam": NASTY},
    )


def runs_of(study, kind="runs"):
    rows = json.loads((study.folder.parent / "study.json").read_text())["rows"]
    results = study.folder.parent / "results"
    return [[tff_fedopt.Run(results / name) for name in row[kind]] for row in rows]


def test_the_intervals_and_differences_are_scipys(study):
    tests = np.array([[run.summary["test"]["accuracy"] for run in row] for row in runs_of(study)])
    table = pd.read_csv(study.folder / "table.csv")
    assert list(table["algorithm"]) == ["fedavg", NASTY] * 2
    assert list(table["partition_alpha"]) == [0.1, 0.1, 100, 100]
    low, high = scipy.stats.ttest_1samp(tests, 0, axis=1).confidence_interval()
    assert list(table["test"] - table["test ci"]) == approx(low)
    assert list(table["test"] + table["test ci"]) == approx(high)
    low, high = scipy.stats.ttest_rel(tests[1::2], tests[::2], axis=1).confidence_interval()
    assert list(table["difference"][1::2]) == approx((low + high) / 2)
    assert list(table["difference ci"][1::2]) == approx((high - low) / 2)
    winners = tests.mean(1).reshape(2, 2).argmax(1)
    assert list(np.flatnonzero(table["best"])) == [winners[0], 2 + winners[1]]
    curves = [run.history["evaluation/eval/accuracy"] for run in runs_of(study)[0]]
    assert table["last rounds"][0] == approx(np.mean([curve.loc[5:] for curve in curves]))
    assert table["rounds to target"][0] == np.mean([np.argmax(curve >= 0.3) for curve in curves])


def test_tuning_has_an_equal_budget_and_a_seed_of_its_own(study):
    for row, tuning in zip(runs_of(study), runs_of(study, "tuning"), strict=True):
        assert [run.summary["settings"]["seed"] for run in (*row, *tuning)] == [0, 1, 1000, 1000]
        best = min(tuning, key=lambda run: run.summary["validation"]["loss"]).summary["settings"]
        assert row[0].summary["settings"]["client_learning_rate"] == best["client_learning_rate"]


def test_figures_have_truetype_fonts_and_users_text_stays_text(study):
    pdfs = {path.stem: path.read_bytes() for path in study.folder.glob("*.pdf")}
    assert pdfs.keys() == {"curves", "loss", "against_partition_alpha", "spread", "rates"}
    assert all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in pdfs.values())
    for page in (study.folder / "report.html").read_text(), study._repr_html_():
        assert "&lt;b&gt;" in page and "<b>" not in page
    assert r"[a\_1] \& 50\% \${\textbackslash}bad\$" in (study.folder / "table.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(study, tmp_path):
    shutil.copy(study.folder / "table.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, input=b"")


def test_a_report_has_a_studys_rows_and_says_what_it_leaves_out(study, tmp_path, capsys):
    helpers.train(
        tmp_path,
        **{k: runs_of(study)[0][0].summary["settings"][k] for k in ("task", "data_path")},
        total_rounds=1,
        algorithm="fedyogi",
        partition_alpha=100,
        diagnostics=True,
        model="linear",
    )
    places = [str(study.folder.parent), str(tmp_path), f"--report_dir={tmp_path}/report"]
    own = tmp_path / "report/against_my_baseline.csv"
    own.parent.mkdir()
    own.write_text("mine")
    report.main(places)
    assert own.read_text() == "mine"
    assert "8 trials of tuning" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "report/table.csv")
    assert list(table["algorithm"]) == ["fedavg", "fedadam", "fedavg", "fedadam", "fedyogi"]
    assert (tmp_path / "report/drift.png").exists()
    report.main([*places, "--all_trials"])
    assert pd.read_csv(tmp_path / "report/table.csv")["seeds"].sum() == 17


def test_two_rows_cannot_share_a_label(study, tmp_path):
    labels = ["--label=fedavg=same", "--label=fedadam=same"]
    with pytest.raises(tff_fedopt.InputError, match="--label calls 2 rows same"):
        report.main([str(study.folder.parent), f"--report_dir={tmp_path}", *labels])
