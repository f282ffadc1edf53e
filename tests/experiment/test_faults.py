"""Kills, failing disks and wrong inputs: each is named, and nothing is lost."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time

import helpers
import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
import toy_run
from helpers import metrics_of, summary_of

import tff_fedopt
from tff_fedopt import InputError
from tff_fedopt.cli.startup import run_binary
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.tasks.catalog import TASKS

ROUNDS = 300


def toy_flags(root, **more):
    given = {"total_rounds": ROUNDS, "rounds_per_checkpoint": 3, "experiment_name": "run"}
    return helpers.as_flags(root_output_dir=root, **given | more)


def start_toy(root):
    command = [sys.executable, toy_run.__file__, *toy_flags(root)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def finished_toy(root, **more):
    toy_run.main(toy_flags(root, **more))
    return summary_of(root / "results/run")["weights_sha256"], metrics_of(root / "results/run")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return finished_toy(tmp_path_factory.mktemp("toy"), rounds_per_checkpoint=1000)


def test_kills_at_random_moments_change_no_bit(tmp_path, undisturbed):
    for delay in np.random.default_rng(0).uniform(0, 0.06, 12):
        with start_toy(tmp_path) as process:
            process.stderr.readline()  # it is about to open its files
            time.sleep(delay)
            process.kill()
    assert finished_toy(tmp_path) == undisturbed


def test_a_disk_that_fills_is_named_and_the_run_goes_on_afterwards(tmp_path, undisturbed):
    for room in (100_000, 400_000, 900_000):
        process = start_toy(tmp_path)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
        errors = process.communicate(timeout=60)[1]
        assert process.returncode == 1 and "Traceback" not in errors
        assert "Make room" in errors.splitlines()[-1]
    assert finished_toy(tmp_path) == undisturbed


def test_an_archive_cut_short_by_a_full_disk_leaves_no_traceback(tmp_path):
    (tmp_path / "full.npz").symlink_to("/dev/full")
    program = (
        "import numpy; from tff_fedopt.cli.startup import run_binary\n"
        "run_binary(lambda _: numpy.savez('full.npz', numpy.ones(10_000)))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"Make room" in done.stderr and b"Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("number", "advice"), [(errno.ENOSPC, "Make room"), (errno.EROFS, "--root_output_dir")]
)
def test_a_write_that_fails_anywhere_loses_nothing(tmp_path, monkeypatch, capsys, number, advice):
    def fsync(_):
        if next(calls, None) is None:
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    expected = finished_toy(tmp_path / "whole", total_rounds=6)
    for allowed in range(18):
        calls, root = iter(range(allowed)), tmp_path / str(allowed)
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
            patch.setattr(os, "fsync", fsync)
            patch.setattr(sys, "argv", ["", *toy_flags(root, total_rounds=6)])
            run_binary(toy_run.main)
        assert advice in capsys.readouterr().err
        assert finished_toy(root, total_rounds=6) == expected


def test_a_run_keeps_the_rates_of_its_preset_but_not_of_a_flag(tmp_path, monkeypatch):
    rate = resolve.resolve({"task": "digits"}).server_learning_rate
    finished_toy(tmp_path, total_rounds=2)
    finished_toy(tmp_path / "flag", total_rounds=2, server_learning_rate=rate)
    monkeypatch.setitem(TASKS["digits"].presets["fedadam"], "server_learning_rate", 2 * rate)
    finished_toy(tmp_path, total_rounds=3)
    assert summary_of(tmp_path / "results/run")["settings"]["server_learning_rate"] == rate
    with pytest.raises(InputError, match=f"--server_learning_rate was {rate}"):
        finished_toy(tmp_path / "flag", total_rounds=3)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_stopped_sweep_checkpoints_its_trial_and_leaves_no_process(tmp_path, how):
    flags = helpers.as_flags(
        task="digits", total_rounds=10**6, rounds_per_checkpoint=10**6, workers=1, seeds=0
    )
    driver = psutil.Popen(
        [*helpers.COMMAND, "sweep", *flags],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        deadline = time.time() + 120
        while not any("\n5," in p.read_text() for p in tmp_path.rglob("experiment.metrics.csv")):
            assert driver.poll() is None and time.time() < deadline
            time.sleep(0.05)
        children = driver.children(recursive=True)
        (os.killpg if how == signal.SIGINT else os.kill)(driver.pid, how)  # as a terminal does
        errors = driver.communicate(timeout=30)[1]
    finally:
        driver.poll() is None and os.killpg(driver.pid, signal.SIGKILL)
    assert driver.returncode == 128 + how and "Traceback" not in errors, errors
    alive = psutil.wait_procs(children, timeout=2)[1]
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    (table,) = tmp_path.rglob("experiment.metrics.csv")
    assert list(tmp_path.rglob(f"round_{int(metrics_of(table.parent)[-1]['round_num']):08}.npz"))


@pytest.mark.parametrize("rate", [0, -0.1, float("nan"), float("inf")])
@pytest.mark.parametrize("name", ["client_learning_rate", "server_learning_rate"])
def test_a_rate_that_is_not_positive_is_named(name, rate):
    with pytest.raises(InputError, match=f"--{name} must be a positive number"):
        resolve.resolve({"task": "digits", name: rate})
    for build in (tff_fedopt.build_fed_avg, tff_fedopt.build_fed_avg_m, tff_fedopt.build_fed_adam):
        with pytest.raises(InputError, match=f"{name} must be a positive number"):
            build(helpers.classifier(), **{"client_learning_rate": 0.1, name: rate})


@pytest.mark.parametrize("name", ["../up", "/tmp/run", "..", "a\\b"])
def test_a_name_that_is_a_path_is_refused_before_anything_is_written(tmp_path, name):
    with pytest.raises(InputError, match="a short name, not a path"):
        helpers.train(tmp_path / "runs", name, task="digits")
    assert not list(tmp_path.iterdir())


def test_a_label_out_of_range_is_named():
    clients = {name: (x, y + 5) for name, (x, y) in enumerate(helpers.blobs())}
    process = tff_fedopt.build_fed_avg(helpers.classifier(), client_learning_rate=0.1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"label value of \d .* \[0, 3\)"):
        tff_fedopt.simulate(process, clients, rounds=1, batch_size=8)


def test_a_bare_keras_3_model_is_told_what_to_call():
    for model_fn in (keras.Sequential(), keras.Sequential):
        with pytest.raises(InputError, match=r"tff_fedopt\.from_keras_model.* Sequential"):
            tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"task": "csv", "label_column": "y"}, "9.0 GiB, and the limit"),
        ({"task": "leaf"}, "9.0 GiB, and the limit"),
        ({"task": "synthetic", "synthetic_num_clients": 10**9}, "GiB, and the limit"),
        ({"task": "digits", "client_epochs_per_round": 10**9}, "beyond the limit"),
        ({"task": "digits", "clients_per_round": 31}, "only 30 training clients"),
    ],
)
def test_input_past_a_limit_is_refused_before_it_is_held(tmp_path, given, message):
    if given["task"] in ("csv", "leaf"):
        given = given | {"data_path": tmp_path / "huge"}
        with given["data_path"].open("wb") as file:
            file.truncate(9 << 30)  # a hole, which takes no room
    with pytest.raises(InputError, match=message):
        helpers.train(tmp_path, **given)
