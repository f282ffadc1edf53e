"""The default run on tables that it was not tuned on, beside scikit-learn's linear model.

Five tables are scikit-learn's, and twenty are generated. `LogisticRegression` or `Ridge`, with
their defaults, get the same training rows, pooled. The exit status is 1 if a run diverges, or if
its test loss is more than a tenth above theirs. Or name CSV files that have a `target`.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from made_tables import made_table
from sklearn import datasets, linear_model, metrics

from tff_fedopt.cli.startup import run_binary
from tff_fedopt.errors import DivergedError
from tff_fedopt.experiment import run
from tff_fedopt.experiment.outputs import Outputs
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support.installation import import_tff
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.tasks.task import Task

REAL = ["iris", "wine", "breast_cancer", "digits", "diabetes"]
SEEDS = range(20)  # the default was tuned on seeds 100 to 139, and on twelve other tables
WITHIN = 1.1


def tables(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    made = {name: (getattr(datasets, f"load_{name}")(as_frame=True).frame, {}) for name in REAL}
    made["diabetes"][1]["objective"] = "regression"
    for name, (frame, flags) in (made | {f"made_{n}": made_table(n) for n in SEEDS}).items():
        frame.to_csv(folder / f"{name}.csv", index=False)
        yield folder / f"{name}.csv", flags


def linear_loss(task: Task) -> float:
    """In the units of the task's own loss."""

    def pooled(split: Any) -> tuple[np.ndarray, np.ndarray]:
        rows, labels = split.pooled()
        count, kinds = len(task.inputs["numeric_columns"]), task.inputs["categorical_columns"]
        places = count + np.arange(sum(map(len, kinds.values())))
        ones = (rows[:, count:, None] == places).any(axis=1)
        return np.hstack([rows[:, :count], ones], dtype=float), labels

    (x, y), (test_x, test_y) = pooled(task.train), pooled(task.test)
    if task.classes:
        model = linear_model.LogisticRegression(max_iter=5000).fit(x, y)
        return metrics.log_loss(test_y, model.predict_proba(test_x), labels=model.classes_)
    predictions = linear_model.Ridge().fit(x, y).predict(test_x)
    return metrics.mean_squared_error(test_y, predictions) / y.var() / 2


def compared(path: Path, flags: dict[str, Any], root: Path) -> float:
    from tff_fedopt.experiment.assembly import experiment

    given = {"task": "csv", "data_path": str(path), "label_column": "target", **flags}
    settings = resolve.resolve(given)
    task, outputs = TASKS["csv"].load(settings), Outputs(root, path.stem)
    try:
        summary = run.run(
            settings,
            outputs,
            lambda s: experiment.experiment_for(s, experiment.install(s, task)),
            quiet=True,
        )
        ours = summary["test"]["loss"]
    except DivergedError:
        ours = np.inf
    theirs = linear_loss(task)
    print(f"{path.stem:20} {ours:9.4f} {theirs:9.4f} {ours / theirs:6.2f}", flush=True)
    return ours / theirs


def main(arguments: Sequence[str]) -> None:
    import_tff()
    print(f"{'test loss':20} {'ours':>9} {'linear':>9} {'ratio':>6}")
    with tempfile.TemporaryDirectory() as folder:
        chosen = [(Path(name), {}) for name in arguments] or tables(Path(folder))
        ratios = pd.Series([compared(path, flags, Path(folder)) for path, flags in chosen])
    print(f"{(ratios <= WITHIN).sum()} of {len(ratios)} within; median {ratios.median():.2f}")
    sys.exit(int((ratios > WITHIN).any()))


if __name__ == "__main__":
    run_binary(main)
