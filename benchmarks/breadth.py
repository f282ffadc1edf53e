"""Times every subcommand, and every algorithm through Python, on a small and a large input.

Usage: breadth.py commands|algorithms|sweep. The inputs are generated, and are none of the tasks.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COMMAND = [sys.executable, "-m", "tff_fedopt"]
TABLES = {"small": (2_000, 12), "large": (400_000, 400)}  # rows and clients
MODELS = {"small": (100, 8, 32), "large": (20_000, 64, 768)}  # words, their width, hidden units
WORDS_A_ROW, ROUNDS = 12, 6


def timed(function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def seconds_of(folder, *command):
    return timed(subprocess.run, command, cwd=folder, capture_output=True, check=True)[0]


def write_table(folder, rows, clients):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 20)).round(3)).add_prefix("x")
    table["site"], table["ward"] = rng.integers(clients, size=rows), rng.choice([*"abcde"], rows)
    table["outcome"] = np.where(table["x0"] * table["x1"] > 0, "up", "down")
    table.to_csv(Path(folder) / "table.csv", index=False)
    return ["--task=csv", "--data_path=table.csv", "--client_column=site", "--label_column=outcome"]


def commands(size):
    with tempfile.TemporaryDirectory() as folder:
        data = write_table(folder, *TABLES[size])
        flags = [*data, "--total_rounds=50"]
        grid = ["--vary=client_learning_rate=0.03,0.1", "--vary=server_learning_rate=0.01,0.03"]
        lines = {
            "--help": [*COMMAND, "train", "--help"],
            "data": [*COMMAND, "data", *data],
            "train, 50 rounds": [*COMMAND, "train", *flags],
            "train, resumed for one more": [*COMMAND, "train", *data, "--total_rounds=51"],
            "sweep, 4 trials": [*COMMAND, "sweep", *flags, "--seeds=0", *grid],
            "compare, 8 algorithms": [*COMMAND, "compare", *flags, "--seeds=0"],
            "report of those": [*COMMAND, "report", "runs/studies/csv_compare"],
            "export": [*COMMAND, "export", *flags, "--bundle=bundle"],
            "the export's run.py": [sys.executable, "bundle/run.py", "--experiment_name=bundled"],
        }
        return {name: seconds_of(folder, *line) for name, line in lines.items()}


def algorithms(size):
    import tff_fedopt as fed

    # isort: split
    import tensorflow as tf
    import tensorflow_federated as tff

    fed.set_execution_context()
    (words, width, hidden), layers, rng = MODELS[size], tf.keras.layers, np.random.default_rng(0)
    arrays = [rng.integers(words, size=(200, WORDS_A_ROW)) for _ in range(30)]
    clients = {name: fed.Batches.of((x, x[:, 0] % 5), 20) for name, x in enumerate(arrays)}

    def model_fn():
        front = [layers.Input((WORDS_A_ROW,), dtype=tf.int64), layers.Embedding(words, width)]
        stack = [*front, layers.Flatten(), layers.Dense(hidden, "relu"), layers.Dense(5)]
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential(stack), loss, clients[0].element_spec
        )

    sgd = {"client_learning_rate": 0.01}
    adaptive = {"client_optimizer": fed.optimizers.adagrad(0.01)}
    names = ["fed_avg", "fed_avg_m", "fed_adam", "fed_yogi", "fed_adagrad", "fed_nova", "fed_prox"]
    options = dict.fromkeys([*names, "scaffold", "mime_lite", "mime"], sgd)
    options |= dict.fromkeys(["local_correction", "joint_correction"], adaptive)
    options["fed_prox"] = sgd | {"proximal_strength": 0.01}
    fed.simulate(fed.build_fed_avg(model_fn, **sgd), clients, rounds=1)  # TensorFlow warms up
    rows = {}
    for name, own in options.items():
        build, process = timed(getattr(fed, f"build_{name}"), model_fn, **own)
        ticks = [time.perf_counter()]
        result = fed.simulate(
            process,
            clients,
            rounds=ROUNDS,
            clients_per_round=10,
            on_round=lambda *_, ticks=ticks: ticks.append(time.perf_counter()),
        )
        first, *later = np.diff(ticks)
        rows[f"build_{name}"] = build, first, np.median(later)
    build, evaluate = timed(fed.build_fed_eval, model_fn)
    calls = [timed(evaluate, result.model_weights, list(clients.values()))[0] for _ in range(2)]
    rows["build_fed_eval"] = build, *calls
    return pd.DataFrame.from_dict(rows, "index", columns=["build", "first call", "later"])


def sweep_against_train():
    rates = [f"{rate:.3g}" for rate in np.geomspace(0.01, 0.3, 8)]
    flags = ["--task=digits", "--algorithm=fedadam", "--total_rounds=50"]
    grid = [f"--vary={side}_learning_rate={','.join(rates)}" for side in ("client", "server")]
    with tempfile.TemporaryDirectory() as folder:
        sweep = seconds_of(folder, *COMMAND, "sweep", *flags, "--seeds=0", *grid)
        alone = [
            seconds_of(
                folder,
                *(*COMMAND, "train", *flags, f"--experiment_name={client}_{server}"),
                *(f"--client_learning_rate={client}", f"--server_learning_rate={server}"),
            )
            for client in rates
            for server in rates
        ]
    print(f"sweep: {sweep:.1f} s. 64 times train: {sum(alone):.1f} s, {sum(alone) / sweep:.1f}x.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["commands"]:
            print(pd.DataFrame({size: commands(size) for size in TABLES}).round(1).to_string())
        case ["algorithms"]:
            table = pd.concat({size: algorithms(size) for size in MODELS}, axis=1)
            print(table.to_string(float_format="{:.3g}".format))
        case ["sweep"]:
            sweep_against_train()
        case _:
            sys.exit(__doc__)
