"""`tff-fedopt train`: outputs, resuming and refusals."""

import json
import shutil
import signal
import subprocess
import sys
import time

import helpers
import numpy as np
import psutil
import pytest
import tensorflow as tf
from helpers import metrics_of, read_rows, summary_of, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tff_fedopt import DivergedError, InputError
from tff_fedopt.data.clients import digest
from tff_fedopt.experiment.outputs import Outputs

DROPOUT_MODEL = """
import tensorflow as tf

def build(shape, outputs):
    layers = tf.keras.layers
    hidden = [layers.Dense(32, "relu"), layers.Dropout(0.3)]
    return tf.keras.Sequential([layers.Input(shape), *hidden, layers.Dense(outputs)])
"""


@pytest.fixture(scope="module")
def scaffold(tmp_path_factory):
    """SCAFFOLD with Adam and dropout: the flags, and the results of a run left alone."""
    root = tmp_path_factory.mktemp("scaffold")
    (root / "model.py").write_text(DROPOUT_MODEL)
    flags = {
        "task": "digits",
        "algorithm": "fedadam+scaffold",
        "model": f"{root}/model.py:build",
        "total_rounds": 150,
        "rounds_per_checkpoint": 7,
        "per_client_metrics": True,
    }
    return flags, train(root, threads=1, **flags)


def start(root, flags):
    arguments = helpers.as_flags(root_output_dir=root, experiment_name="run", **flags)
    return subprocess.Popen(
        [*helpers.COMMAND, "train", *arguments], stderr=subprocess.PIPE, text=True
    )


def wait_for_round(process, root, number):
    path, deadline = root / "results/run/experiment.metrics.csv", time.time() + 120
    while not (path.exists() and f"\n{number}," in path.read_text()):
        assert process.poll() is None and time.time() < deadline
        time.sleep(0.005)


def test_outputs(scaffold):
    _, results = scaffold
    summary, rows = summary_of(results), metrics_of(results)
    assert [int(row["round_num"]) for row in rows] == list(range(152))
    assert [n for n, row in enumerate(rows) if row["evaluation/eval/loss"]] == list(
        range(0, 151, 10)
    )
    assert (summary["rounds"], summary["backend"], summary["status"]) == (
        150,
        "threads",
        "finished",
    )
    assert summary["test"]["accuracy"] == pytest.approx(float(rows[-1]["eval/accuracy"]))
    assert summary["test"]["accuracy"] > 0.9
    weights = 4 * (64 * 32 + 32 + 32 * 10 + 10)
    assert summary["bytes_up"] == summary["bytes_down"] == 150 * 10 * 2 * weights

    events = EventAccumulator(str(results.parents[1] / "logdir/run")).Reload()
    assert [event.step for event in events.Scalars("client_work/train/loss")] == list(range(1, 151))

    tested = [row for row in read_rows(results / "clients.metrics.csv") if row["split"] == "test"]
    accuracies = sorted(float(row["accuracy"]) for row in tested)
    assert summary["test"]["accuracy_median"] == pytest.approx(np.median(accuracies))
    assert summary["test"]["accuracy_worst_tenth"] == pytest.approx(np.mean(accuracies[:3]))


def test_keras_loads_the_model_and_a_run_can_start_from_it(scaffold, tmp_path):
    flags, results = scaffold
    model, summary = tf.keras.models.load_model(results / "model.keras"), summary_of(results)
    assert digest(model.get_weights()) == summary["weights_sha256"]
    x, y = helpers.load_task(task="digits").test.arrays
    assert np.mean(model(x).numpy().argmax(1) == y) == pytest.approx(summary["test"]["accuracy"])

    warm = train(
        tmp_path, **flags | {"total_rounds": 1, "initial_weights": results / "model.keras"}
    )
    assert float(metrics_of(warm)[0]["evaluation/eval/loss"]) == pytest.approx(
        summary["validation"]["loss"]
    )
    with pytest.raises(InputError, match="does not hold Keras weights for this model"):
        train(tmp_path, "other", task="digits", initial_weights=results / "model.keras")


def test_stopping_in_any_way_changes_no_bit(scaffold, tmp_path):
    flags, expected = scaffold
    for round_number, how in ((20, signal.SIGKILL), (40, signal.SIGTERM), (60, signal.SIGINT)):
        process = start(tmp_path, flags | {"threads": 3, "total_rounds": 100_000})
        wait_for_round(process, tmp_path, round_number)
        process.send_signal(how)
        errors = process.communicate(timeout=30)[1]
        if how != signal.SIGKILL:
            assert process.returncode == 128 + how and "Traceback" not in errors
            last = metrics_of(tmp_path / "results/run")[-1]["round_num"]
            assert (tmp_path / f"checkpoints/run/round_{int(last):08}.npz").exists()
    newest = sorted((tmp_path / "checkpoints/run").glob("round_*.npz"))[-1]
    newest.write_bytes(newest.read_bytes()[:1000])
    train(tmp_path, **flags | {"total_rounds": 143})
    results = train(tmp_path, **flags)
    assert summary_of(results)["weights_sha256"] == summary_of(expected)["weights_sha256"]
    assert metrics_of(results) == metrics_of(expected)
    assert read_rows(results / "clients.metrics.csv") == read_rows(expected / "clients.metrics.csv")


def test_a_run_that_cannot_resume_is_refused_and_left_alone(scaffold):
    flags, results = scaffold
    root, before = results.parents[1], (results / "summary.json").read_bytes()
    with pytest.raises(InputError, match=r"--seed was 0, now 1"):
        train(root, **flags, seed=1)
    with pytest.raises(InputError, match="at round 150 already"):
        train(root, **flags | {"total_rounds": 3})
    with Outputs(root, "run").owned(), pytest.raises(InputError, match="Another run is writing"):
        train(root, **flags)
    assert (results / "summary.json").read_bytes() == before


def test_changed_data_is_refused(tmp_path):
    flags = {"task": "npz", "data_path": tmp_path / "data.npz", "total_rounds": 1}
    ((x, y),) = helpers.blobs([100])
    np.savez(flags["data_path"], x=x, y=y)
    train(tmp_path, **flags)
    np.savez(flags["data_path"], x=x + 1, y=y)
    with pytest.raises(InputError, match="The data has changed"):
        train(tmp_path, **flags)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    stored = helpers.ROOT / "tests/stored/format_1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    notes = json.loads(np.load(stored / "checkpoints/run/round_00000004.npz")["notes.json"].item())
    flags = {k: v for k, v in notes["settings"].items() if v is not None}
    flags = {k: v for k, v in flags.items() if k not in ("root_output_dir", "experiment_name")}
    resumed, fresh = (
        train(tmp_path, name, **flags | {"total_rounds": 8}) for name in ("run", "fresh")
    )
    assert metrics_of(resumed)[:5] == metrics_of(stored / "results/run")[:5]
    assert summary_of(resumed)["test"] == pytest.approx(summary_of(fresh)["test"], rel=1e-4)


def test_divergence_is_reported_and_stays_so(tmp_path):
    flags = {"task": "digits", "algorithm": "fedavg", "client_learning_rate": 1e30}
    done = helpers.run_command("train", *helpers.as_flags(**flags), cwd=tmp_path)
    assert done.returncode == 3
    assert "error: Training diverged" in done.stderr and "Traceback" not in done.stderr
    assert summary_of(tmp_path / "runs/results/digits_fedavg")["status"] == "diverged"
    with pytest.raises(DivergedError):
        train(tmp_path / "runs", "digits_fedavg", **flags)


def test_the_stock_backend_agrees_and_ends_its_worker(tmp_path):
    flags = {"task": "digits", "total_rounds": 2, "num_clients": 4}
    process, workers = start(tmp_path, flags | {"backend": "stock"}), set()
    while process.poll() is None:
        workers |= {
            c for c in psutil.Process().children(recursive=True) if c.pid != process.pid
        } - set(psutil.Process().children())
        time.sleep(0.1)
    errors = process.communicate(timeout=10)[1]  # a worker left running would hold the pipe open
    assert process.returncode == 0, errors
    assert workers and not [
        w for w in workers if w.is_running() and w.status() != psutil.STATUS_ZOMBIE
    ]
    expected = summary_of(train(tmp_path, "threads", **flags))["test"]
    assert summary_of(tmp_path / "results/run")["test"] == pytest.approx(expected, rel=1e-4)


def test_help_flag_errors_and_the_round_loop_need_no_tensorflow():
    program = """
import sys
sys.modules["tensorflow"] = None
import tff_fedopt.experiment.run
from tff_fedopt.cli import main
main.main(["train", "--help"])
sys.argv[1:] = ["train", "--task=digits", "--totl_rounds=3"]
main.run()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "--server_adam_form=" in done.stdout
    assert done.returncode == 2 and "total_rounds" in done.stderr
