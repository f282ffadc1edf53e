"""The inputs and flags of the runs in `stored/format_1_tasks`, which the first release wrote."""

import numpy as np

from tff_fedopt.data import sample_files

OWN_MODEL = """
import tensorflow as tf

def build(shape, outputs):
    layers = tf.keras.layers
    hidden = [layers.Dense(4, name=f"d{outputs}"), layers.BatchNormalization(), layers.Dense(4)]
    return tf.keras.Sequential([layers.Input(shape), *hidden, layers.Dense(outputs)])
"""
_TABLE = {"task": "csv", "data_path": "visits.csv", "client_column": "hospital"}
RUNS = {
    "table": _TABLE | {"label_column": "outcome"},
    "own_model": _TABLE | {"label_column": "outcome", "model": "model.py:build"},
    "handwriting": {
        "task": "emnist_character",
        "emnist_character_model_id": "logistic",
        "emnist_character_only_digits": True,
        "algorithm": "fedavg",
        "data_dir": "data",
        "cache_dir": "cache",
    },
}
STUDY = ["--task=digits", "--model=linear", "--algorithm=fedavg", "--seeds=0", "--total_rounds=2"]
STUDY += ["--vary=client_learning_rate=0.1,0.3", "--workers=1"]


def write(folder):
    rows = [
        f"h{n % 3},{20 + n * 7 % 60},{['ICU', 'Médecine'][n % 2]},2024-01-{1 + n % 28:02},"
        f"{['home', 'stayed'][n * 7 % 60 > 30]}\n"
        for n in range(120)
    ]
    (folder / "visits.csv").write_text("hospital,age,ward,admitted,outcome\n" + "".join(rows))
    (folder / "model.py").write_text(OWN_MODEL)
    rng = np.random.RandomState(0)
    writers = {
        name: [{"pixels": rng.rand(28, 28).astype("f"), "label": label} for label in range(10)]
        for name in "abc"
    }
    (folder / "data").mkdir()
    splits = dict.fromkeys(["digits_only_train", "digits_only_test"], writers)
    sample_files.write_database(folder / "data/emnist_all.sqlite", splits)
