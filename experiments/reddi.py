"""Reddi et al., "Adaptive Federated Optimization": tasks by optimizers, and rate heat maps."""

import dataclasses
import itertools

import arms

from tff_fedopt.cli.study import Study
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.experiment.settings.optimization import SERVER_PARTS
from tff_fedopt.support.options import Option

RATES = ("client_learning_rate", "server_learning_rate")


def run(plan: Study, client_rates: str | None, tasks: str, heat_map_task: str) -> None:
    import pandas as pd

    from tff_fedopt.studies import sweep

    def of_task(task: str, name: str) -> Study:
        return dataclasses.replace(
            plan, given=plan.given | {"task": task}, folder=plan.folder / name
        )

    columns = {}
    for task in tasks.split(","):
        own = of_task(task, task)
        arms.report(own, {name: {"algorithm": name} for name in SERVER_PARTS}, client_rates)
        columns[task] = pd.read_csv(own.folder / "report/table.csv", index_col=0)["last rounds"]
    table = pd.DataFrame(columns).T
    table.to_csv(plan.folder / "table.csv")
    print(table.to_string())

    own, candidates = of_task(heat_map_task, "heat_maps"), []
    with own.performer() as perform:
        for name in SERVER_PARTS:
            settings = own.given | {"algorithm": name}
            around = [
                [resolve.resolve(settings)[r] * 10.0**step for step in (-1, 0, 1)] for r in RATES
            ]
            points = [dict(zip(RATES, pair, strict=True)) for pair in itertools.product(*around)]
            candidates.append(sweep.sweep(settings, points, own.seeds[:1], own.folder, perform))
    best = [ranking[0].trials[0] for ranking in candidates]
    print(
        own.report(best, [standing.trials[0] for ranking in candidates for standing in ranking[1:]])
    )


if __name__ == "__main__":
    arms.main(
        __doc__,
        "reddi",
        run,
        Option("tasks", str, "emnist_character", "With commas between."),
        Option("heat_map_task", str, "emnist_character", "Its rates are varied tenfold each way."),
    )
