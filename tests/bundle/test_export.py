"""An exported run, with nothing but JAX and NumPy.

BUNDLE_PYTHON names another interpreter to run it with, such as one with the newest JAX.
"""

import os
import subprocess
import sys
import types

import helpers
import pytest
from helpers import numbers

from tff_fedopt.cli import export
from tff_fedopt.errors import InputError

WITH_ONLY_JAX = """
import runpy, sys
for name in "tensorflow tensorflow_federated tensorboard keras pandas attrs psutil google".split():
    sys.modules[name] = None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
assert all("/bundle/lib/" in sys.modules[name].__file__ for name in ("tff_fedopt", "tree", "tqdm"))
"""


def run_bundle(root, **flags):
    python = os.environ.get("BUNDLE_PYTHON", sys.executable)
    command = [python, "-c", WITH_ONLY_JAX, root / "bundle/run.py", *helpers.as_flags(**flags)]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return root / "runs/results" / flags["experiment_name"]


def assert_same(found, expected):
    for row, expected_row in zip(numbers(found), numbers(expected), strict=True):
        assert row == pytest.approx(expected_row, rel=2e-3, abs=1e-5)


def test_a_bundle_trains_at_new_rates_and_resumes_here_and_there(tmp_path):
    flags = {
        "task": "digits",
        "algorithm": "fedadam+scaffold",
        "client_max_epochs": 2,
        "server_lr_warmup_steps": 3,
    }
    export.main(helpers.as_flags(**flags, bundle=tmp_path / "bundle", chunk_size=4))
    rates = {"client_learning_rate": 0.05, "server_learning_rate": 0.02}
    for rounds in (2, 4):
        run_bundle(tmp_path, experiment_name="run", total_rounds=rounds, **rates)
    resumed = helpers.train(tmp_path / "runs", total_rounds=6, **flags, **rates)
    assert_same(resumed, helpers.train(tmp_path, total_rounds=6, **flags, **rates))


@pytest.mark.parametrize("task", helpers.sampled(["stackoverflow_tag"], ["emnist_character"]))
def test_a_paper_task(sample_data, tmp_path, task, monkeypatch):
    if task == "stackoverflow_tag":  # stored as its real data would be
        monkeypatch.setattr("tff_fedopt.bundle.export._RESIDENT_BYTES", 0)
    flags = {
        "task": task,
        "data_dir": sample_data,
        "algorithm": "fedavg",
        "client_learning_rate": 0.02,
        "total_rounds": 2,
    }
    flags |= helpers.SMALL_VOCABULARY.get(task, {})
    export.main(helpers.as_flags(**flags, bundle=tmp_path / "bundle", chunk_size=2))
    assert_same(run_bundle(tmp_path, experiment_name="run"), helpers.train(tmp_path, **flags))


def test_a_bundle_that_the_disk_has_no_room_for_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="has room for"):
        export.main(helpers.as_flags(task="digits", bundle=tmp_path / "bundle"))
    assert not list(tmp_path.iterdir())
