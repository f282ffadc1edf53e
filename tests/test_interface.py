"""The public names: their docstrings, their types, and their errors."""

import doctest
import inspect
import subprocess
import sys

import pytest
from helpers import ROOT

import tff_fedopt
from tff_fedopt import algorithms
from tools import reference

PUBLIC = dict(reference.public())
RECORDS = [f"client_work.{name}" for name in ("Client", "LocalStep", "Outcome", "Server")]
CALLED = [name for name in PUBLIC if name not in RECORDS and not name.endswith("Error")]


@pytest.mark.parametrize("name", CALLED)
def test_a_docstring_names_each_argument_and_its_example_runs(name, tmp_path, monkeypatch):
    text, names = inspect.getdoc(PUBLIC[name]), {}
    assert not [p for p in inspect.signature(PUBLIC[name]).parameters if f"{p}:" not in text]
    monkeypatch.chdir(tmp_path)
    exec(reference.SETUP, names)
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


def test_the_options_of_the_named_builders_are_those_of_the_general_one():
    _, *parameters = inspect.signature(tff_fedopt.build_fed_opt).parameters.values()
    assert {p.name: p.annotation for p in parameters} == algorithms.Options.__annotations__


@pytest.mark.parametrize("builder", [tff_fedopt.build_fed_adam, tff_fedopt.build_scaffold])
def test_tffs_spelling_of_an_argument_is_answered_with_ours(builder):
    with pytest.raises(TypeError, match="client_optimizer_fn is called client_optimizer here"):
        builder(print, client_optimizer_fn=tff_fedopt.optimizers.sgd(0.1))


PROGRAM = """import tff_fedopt
process = tff_fedopt.build_fed_adam(lambda: None, client_learning_rate=0.1, beta_1=0.8)
tff_fedopt.simulate(process, {}, rounds=1, sampling=tff_fedopt.Sampling("size"))
tff_fedopt.build_fed_adam(lambda: None, client_lerning_rate=0.1)
tff_fedopt.build_scaffold(lambda: None, client_learning_rate="0.1")
tff_fedopt.build_fed_adum
tff_fedopt.compare(task="digits", seeds=[0], vary={"partition_alpha": [1]}).table
tff_fedopt.train(task="digits", totl_rounds=1)
"""


def test_mypy_finds_a_users_mistakes_and_no_others(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = [line.split(":")[1] for line in report.splitlines() if ": error:" in line]
    assert lines == ["4", "5", "6", "8"], report
