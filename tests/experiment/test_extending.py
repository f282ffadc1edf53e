"""Algorithms from users' own files: `examples/`, against NumPy and through the commands."""

import runpy

import helpers
import numpy as np
import pandas as pd
import pytest
import tree
from helpers import ROOT, assert_close, summary_of

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.cli import compare
from tff_fedopt.studies.trial import Trial

OWN = {"sign_momentum": "sign_momentum", "sharpness": "Sharpness", "agreement": "Agreement"}
PARTS = {file: f"{ROOT}/examples/{file}.py:{name}" for file, name in OWN.items()}
OPTIMIZER = "from tff_fedopt import optimizers\n\ndef own(learning_rate=0.5):\n    return {}\n"


def test_the_three_examples_together_follow_their_rules():
    def gradient(weights, x, y):
        hidden = np.tanh(x @ weights[0] + weights[1])
        odds = np.exp(hidden @ weights[2] + weights[3])
        upper = (odds / odds.sum(1, keepdims=True) - np.eye(3)[y]) / len(y)
        lower = upper @ weights[2].T * (1 - hidden**2)
        return [x.T @ lower, lower.sum(0), hidden.T @ upper, upper.sum(0)]

    def update(weights, x, y):
        first = gradient(weights, x, y)
        scale = 0.05 / np.sqrt(sum(np.sum(g**2) for g in first))
        uphill = tree.map_structure(lambda w, g: w + scale * g, weights, first)
        return [0.1 * g for g in gradient(uphill, x, y)]

    def agreed(*updates):
        mean, votes = (np.average(u, 0, [30, 7, 18]) for u in (updates, np.sign(updates)))
        return mean * abs(votes)

    make = {f: runpy.run_path(f"{ROOT}/examples/{f}.py")[name] for f, name in OWN.items()}
    process = tff_fedopt.build_fed_opt(
        helpers.classifier(),
        client_learning_rate=0.1,
        corrections=[make["sharpness"]()],
        model_aggregator=make["agreement"](),
        server_optimizer=make["sign_momentum"](0.02),
    )
    state, clients = process.initialize(), helpers.blobs((30, 7, 18))
    weights = state.global_model_weights.trainable
    mean = tree.map_structure(agreed, *(update(weights, *client) for client in clients))
    state = process.next(state, helpers.datasets(clients, 30)).state
    assert_close(state.finalizer["momentum"], [0.1 * g for g in mean], 1e-6)
    moved = tree.map_structure(lambda w, g: w - 0.02 * np.sign(g), weights, mean)
    assert_close(state.global_model_weights.trainable, moved)


def test_the_examples_are_tuned_and_compared_on_both_backends(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    together = "+".join(f"examples/{file}.py:{name}" for file, name in OWN.items())
    flags = helpers.as_flags(task="digits", total_rounds=4, seeds=0, model="linear")
    compare.main(
        [
            *flags,
            f"--algorithms={together}",
            "--tune=2",
            "--workers=0",
            f"--root_output_dir={tmp_path}",
        ]
    )
    study = tmp_path / "studies/digits_compare"
    assert list(pd.read_csv(study / "report/table.csv")["run"]) == ["+".join(OWN.values())]
    for summary in map(summary_of, (study / "results").glob("*_seed1000_*")):
        rates = {k: v for k, v in summary["settings"].items() if k.endswith("learning_rate")}
        given = {"task": "digits", "total_rounds": 4, "model": "linear", "algorithm": together}
        trial = Trial(
            {**given, **rates, "backend": "xla", "seed": summary["settings"]["seed"]}, tmp_path
        )
        trial.perform()
        on_xla = summary_of(trial.outputs.results)
        assert (summary["backend"], on_xla["backend"]) == ("threads", "xla")
        assert on_xla["test"]["loss"] == pytest.approx(summary["test"]["loss"], rel=1e-3)


def test_an_edited_file_makes_new_trials_and_resumes_no_run(tmp_path):
    path = tmp_path / "c++" / "own.py"
    path.parent.mkdir()
    given, names = {"task": "digits", "algorithm": f"fedprox+{path}:own", "total_rounds": 1}, []
    for rule in ("sgd(learning_rate)", "sgd( learning_rate )  # the same", "adam(learning_rate)"):
        path.write_text(OPTIMIZER.format(f"optimizers.{rule}"))
        names.append(Trial(given, tmp_path).settings.experiment_name)
        if len(names) == 1:
            summary = summary_of(helpers.train(tmp_path, **given))
    assert names[0] == names[1] != names[2] and names[0].startswith("fedprox+own_")
    assert summary["settings"]["server_learning_rate"] == 0.5
    with pytest.raises(InputError, match="Your Python file has changed"):
        helpers.train(tmp_path, **given)


@pytest.mark.parametrize(
    ("source", "given", "message"),
    [
        (OPTIMIZER.format("optimizers.sgd(2 * learning_rate)"), {}, "must keep its rate"),
        (OPTIMIZER.format("'adam'"), {}, "gives must be a tff.learning.optimizers.Optimizer"),
        (OPTIMIZER.format(0), {"server_sgd_momentum": 0.9}, "no effect"),
        (OPTIMIZER.format(0), {"algorithm": "fedadam+{}"}, "one server optimizer"),
        ("def own(learning_rate): pass", {}, "a default"),
        ("def own(): pass", {}, "must give a tff_fedopt.client_work.Correction"),
        ("other = 1", {}, "no function called own"),
        ("", {"algorithm": PARTS["agreement"], "clipping": "fixed"}, "each replace the mean"),
        ("", {"algorithm": "absent.py:own"}, "neither an existing .py file"),
    ],
)
def test_mistakes_are_named(tmp_path, source, given, message):
    (tmp_path / "own.py").write_text(source)
    algorithm = given.get("algorithm", "{}").format(f"{tmp_path}/own.py:own")
    with pytest.raises(InputError, match=message):
        helpers.train(tmp_path, **given | {"task": "digits", "algorithm": algorithm})


UNWEIGHTED = """import tensorflow_federated as tff
def clipped(norm=1.0):
    return tff.aggregators.clipping_factory(norm, tff.aggregators.UnweightedMeanFactory())
"""


def test_a_functions_arguments_are_varied_and_tuned_and_an_unweighted_mean_runs(tmp_path):
    (tmp_path / "own.py").write_text(UNWEIGHTED)
    given = {"task": "digits", "model": "linear", "total_rounds": 1, "seeds": [0], "workers": 0}
    given |= {"algorithms": [f"{tmp_path}/own.py:clipped"], "root_output_dir": tmp_path}
    study = tff_fedopt.compare(**given, vary={"clipped.norm": [1e-6, 10.0]}, metric="loss")
    start = pd.read_csv(study.folder / "curves.csv")["mean"][0]
    clipped, whole = study.table["test"]
    assert abs(clipped - start) < 0.2 and clipped != whole
    study = tff_fedopt.compare(**given, tune=1, also_tune=["clipped.norm"])
    assert list(study.table["clipped.norm"]) == [1.0]
    with pytest.raises(InputError, match="clipped takes norm"):
        tff_fedopt.compare(**given, vary={"clipped.nrom": [1]})
