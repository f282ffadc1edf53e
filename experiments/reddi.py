"""Reddi et al., "Adaptive Federated Optimization": tasks by optimizers, and rate heat maps."""

import dataclasses
import itertools

import arms

from tff_fedopt.commands.study import Study
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.experiment.settings.optimization import SERVER_PARTS
from tff_fedopt.support.options import Option

RATES = ("client_learning_rate", "server_learning_rate")


def run(plan: Study, client_rates: str | None, tasks: str, heat_map_task: str) -> None:
    import pandas as pd

    from tff_fedopt.studies import search
    from tff_fedopt.studies.manifest import Entry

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

    own, plans = of_task(heat_map_task, "heat_maps"), []
    for name in SERVER_PARTS:
        settings = own.given | {"algorithm": name}
        around = [[resolve.resolve(settings)[r] * 10.0**step for step in (-1, 0, 1)] for r in RATES]
        points = [dict(zip(RATES, pair, strict=True)) for pair in itertools.product(*around)]
        plans.append(search.judged(settings, points, seeds=own.seeds[:1], folder=own.folder))
    with own.workers() as workers:
        rankings = workers.run(plans)
    entries = [
        Entry.of(name, {}, ranking[0].trials, [candidate.trials[0] for candidate in ranking])
        for name, ranking in zip(SERVER_PARTS, rankings, strict=True)
    ]
    print(own.report(entries))


if __name__ == "__main__":
    arms.main(
        __doc__,
        "reddi",
        run,
        Option("tasks", str, "emnist_character", "With commas between."),
        Option("heat_map_task", str, "emnist_character", "Its rates are varied tenfold each way."),
    )
