"""Time and memory at scale, on generated data. Usage: scale.py CHECK [DATA_DIR]

The checks are memory, population (which needs the Stack Overflow files), csv, scaffold and tiny.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

RNG = np.random.default_rng(0)


def own_megabytes(process):
    """Without mapped files, which the system takes back at will."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) >> 20


def train(folder, name, kill_if=lambda: False, **flags):
    """Prints the time to the first round's end and the peak memory, and gives the summary."""
    flags |= {"root_output_dir": folder, "experiment_name": name}
    command = [
        sys.executable,
        "-m",
        "tff_fedopt",
        "train",
        *(f"--{k}={v}" for k, v in flags.items()),
    ]
    results, started, first, peak = folder / "results" / name, time.time(), None, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None:
        peak, metrics = max(peak, own_megabytes(process)), results / "experiment.metrics.csv"
        if not first and metrics.exists() and "\n1," in metrics.read_text():
            first = time.time() - started
        if kill_if():
            process.kill()
            process.wait()
            return None
        time.sleep(0.01)
    if process.returncode:
        sys.exit(process.stderr.read().decode())
    summary = json.loads((results / "summary.json").read_text())
    seconds = pd.read_csv(metrics)["training_time_in_seconds"].median()
    print(
        f"{name}: first round done at {first:.1f} s, then {seconds:.3g} s a round; peak {peak} MB"
    )
    return summary


def memory(_):
    import tff_fedopt
    from tff_fedopt.data.examples import Examples
    from tff_fedopt.experiment.assembly.experiment import model_fn_for
    from tff_fedopt.experiment.settings.resolve import resolve
    from tff_fedopt.tasks import pooled

    x, owners = RNG.random((20_000, 4096), "f"), RNG.integers(1000, size=20_000).astype(str)
    task = pooled.task_of(
        Examples(x, RNG.integers(10, size=len(x)), owners), resolve({"task": "npz"}), ""
    )
    data = [tff_fedopt.Batches.of(task.train.examples(c), 10) for c in range(len(task.train))]
    tff_fedopt.set_execution_context("threads")
    process = tff_fedopt.build_fed_adam(model_fn_for(task), client_learning_rate=0.01)
    state = process.initialize()
    for number in range(1, 2001):
        cohort = RNG.choice(len(data), RNG.integers(1, 21), replace=False)
        state = process.next(state, [data[client] for client in cohort]).state
        if number in (100, 500, 1000, 2000):
            print(f"round {number}, 1 to 20 clients a round: {own_megabytes(psutil.Process())} MB")
    for size in (10, 100, 1000):
        for _ in range(3):
            state = process.next(state, data[:size]).state
        print(f"{size} clients a round, 1 MB an update: {own_megabytes(psutil.Process())} MB")


def population(folder):
    from tff_fedopt.data.official import OfficialFiles

    official, large = OfficialFiles(Path(sys.argv[2]), folder / "cache"), folder / "large"
    large.mkdir()
    for kind in ("word", "tag"):
        shutil.copy(official.find(f"stackoverflow.{kind}_count", ".tar.bz2"), large)
    source = official.unpacked(official.find("stackoverflow.sqlite", ".lzma"))
    with sqlite3.connect(shutil.copy(source, large)) as database:
        query = "SELECT client_id FROM client_metadata WHERE split_name = 'train'"
        ids = [row[0] for row in database.execute(query)]
        for number in range(len(ids), 342_477):
            copied = database.execute(
                "INSERT INTO examples SELECT split_name, ?, serialized_example_proto FROM examples "
                "WHERE client_id = ? AND split_name = 'train' LIMIT 20",
                (f"copy{number:06}", ids[number % len(ids)]),
            )
            row = f"copy{number:06}", copied.rowcount
            database.execute("INSERT INTO client_metadata VALUES (?, 'train', ?)", row)
    for task, rounds in (("stackoverflow_tag", 60), ("stackoverflow_word", 4)):
        flags = {"task": task, "total_rounds": rounds, "max_elements_per_client": 20}
        for name, data_dir in ((len(ids), official.data_dir), (342_477, large)):
            train(
                folder, f"{task}_{name}", data_dir=data_dir, cache_dir=official.cache_dir, **flags
            )


def csv(folder):
    for rows in (100_000, 1_000_000):
        table = pd.DataFrame(RNG.normal(size=(rows, 8)).round(4), columns=list("abcdefgh"))
        for name, count in (("site", 1000), ("ward", 30), ("label", 2)):
            table[name] = np.char.add(name, RNG.integers(count, size=rows).astype(str))
        for style, options in (("plain", {}), ("european", {"sep": ";", "decimal": ","})):
            table.to_csv(folder / "data.csv", index=False, **options)
            flags = {
                "data_path": folder / "data.csv",
                "client_column": "site",
                "label_column": "label",
            }
            train(folder, f"{style}_{rows}", task="csv", total_rounds=20, **flags)


def scaffold(folder):
    from tff_fedopt.data import sample_files

    def clients(count):
        examples = (
            {"pixels": RNG.random(784, "f"), "label": RNG.integers(62)} for _ in iter(int, 1)
        )
        return {f"{client:04}": [next(examples) for _ in range(2)] for client in range(count)}

    def writing_a_checkpoint():
        metrics = folder / "results/killed/experiment.metrics.csv"
        if not (metrics.exists() and "\n650," in metrics.read_text()):
            return False
        time.sleep(0.5)
        return not (folder / "checkpoints/killed/round_00000650.npz").exists()

    sample_files.write_database(
        folder / "emnist_all.sqlite", {"all_train": clients(3400), "all_test": clients(10)}
    )
    flags = {
        "task": "emnist_character",
        "algorithm": "scaffold",
        "data_dir": folder,
        "cache_dir": folder,
    }
    flags |= {"total_rounds": 700, "client_learning_rate": 0.01}
    alone = train(folder, "alone", **flags)
    store = folder / "checkpoints/alone/clients"
    size = sum(file.stat().st_size for file in store.iterdir())
    print(f"on disk: {size / 1e9:.1f} GB; seconds: {alone['seconds']}")
    shutil.rmtree(store)
    if train(folder, "killed", writing_a_checkpoint, **flags):
        sys.exit("The run was not caught while writing a checkpoint. Try again.")
    print(
        "same weights:",
        train(folder, "killed", **flags)["weights_sha256"] == alone["weights_sha256"],
    )


def tiny(folder):
    import tff_fedopt

    # isort: split
    import keras

    x, y = RNG.random((400_000, 20)), RNG.integers(3, size=400_000)
    clients = {n: (x[4 * n : 4 * n + 4], y[4 * n : 4 * n + 4]) for n in range(100_000)}
    model = keras.Sequential(
        [keras.Input((20,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(3)]
    )
    run = tff_fedopt.train(model=model, clients=clients, total_rounds=50, root_output_dir=folder)
    print(run.summary["seconds"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {check.__name__: check for check in (memory, population, csv, scaffold, tiny)}[sys.argv[1]](
            Path(scratch)
        )
