"""Karimireddy et al., "SCAFFOLD": rounds to a target accuracy, by similarity and local epochs.

Logistic regression on EMNIST's pooled training images, dealt to 100 clients. A fifth of them take
part in a round, and an epoch is five steps.
"""

import dataclasses
import math

import arms
import numpy as np

from tff_fedopt.commands.study import Study
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import files
from tff_fedopt.support.options import Option
from tff_fedopt.tasks import paper

CLIENTS, HELD_OUT = 100, 0.1


def run(plan: Study, client_rates: str | None, similarities: str, epochs: str) -> None:
    from tff_fedopt.data import emnist

    places = {k: v for k, v in plan.given.items() if k in {o.name for o in paper.FILE_OPTIONS}}
    train, _ = emnist.load(
        paper.official_files(resolve.resolve({"task": "emnist_character", **places})), False
    )
    print(f"Data: {paper.emnist_note(train, False)}.")
    # The file's name is what the report calls the data.
    path = plan.folder / f"{paper.emnist_note(train, False).partition(' (')[0]}.npz"
    x, y = (
        np.concatenate(parts) for parts in zip(*map(train.examples, range(len(train))), strict=True)
    )
    with files.replacing(path) as draft:
        np.savez(draft, x=x, y=y)
    given = {k: v for k, v in plan.given.items() if k not in places} | {
        "task": "npz",
        "data_path": str(path),
        "model": "linear",
        "objective": "classification",
        "num_clients": CLIENTS,
        "clients_per_round": CLIENTS // 5,
        "partition": "similarity",
        "validation_fraction": HELD_OUT,
        "test_fraction": HELD_OUT,
        "client_batch_size": math.ceil((len(y) * (1 - 2 * HELD_OUT) / CLIENTS + 2) / 5),
        "server_learning_rate": 1.0,
    }
    runs = {
        f"{algorithm}, {percent}% similar, {count} epochs": {
            "algorithm": algorithm,
            "partition_percent": float(percent),
            "client_epochs_per_round": int(count),
        }
        for percent in similarities.split(",")
        for count in epochs.split(",")
        for algorithm in ("fedavg", "scaffold")
    }
    arms.report(dataclasses.replace(plan, given=given), runs, client_rates)


if __name__ == "__main__":
    arms.main(
        __doc__,
        "scaffold",
        run,
        Option("similarities", str, "0,10,100", "Percentages dealt IID."),
        Option("epochs", str, "1,5,10,20", "Local epochs."),
    )
