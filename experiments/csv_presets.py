"""The rates for a model that the user chooses on a table: the best for `mlp` over seven at once.

Four are scikit-learn's, dealt by label to many small clients. Three are generated, and have a few
large clients: their many local steps, and one's many columns, cannot bear rates as high. A pair of
rates is judged by the geometric mean of its validation losses.
"""

import dataclasses
import functools
import statistics
from pathlib import Path
from typing import Any

import arms

from tff_fedopt.commands.study import Study
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.experiment.settings.optimization import OTHER_PARTS, SERVER_PARTS
from tff_fedopt.studies import search
from tff_fedopt.studies.axes import Point
from tff_fedopt.studies.workers import Plan

MANY_SMALL = {"breast_cancer": "classification", "wine": "classification"}
MANY_SMALL |= {"digits": "classification", "diabetes": "regression"}
FEW_LARGE = {"num_clients": 3, "partition": "iid"}


def write_tables(folder: Path) -> list[dict[str, Any]]:
    import pandas as pd
    from sklearn import datasets

    def saved(name: str, frame: pd.DataFrame, **flags: Any) -> dict[str, Any]:
        frame.to_csv(folder / f"{name}.csv", index=False)
        return {"data_path": f"{folder}/{name}.csv", **flags}

    folder.mkdir(parents=True, exist_ok=True)
    tables = [
        saved(name, getattr(datasets, f"load_{name}")(as_frame=True).frame, objective=objective)
        for name, objective in MANY_SMALL.items()
    ]
    for name, (x, y) in {
        "amounts": datasets.make_friedman1(4000, noise=1.0, random_state=0),
        "classes": datasets.make_classification(4000, n_informative=8, flip_y=0.1, random_state=0),
        "wide": datasets.make_regression(1500, 120, noise=20.0, random_state=0),
    }.items():
        tables.append(saved(name, pd.DataFrame(x).add_prefix("x").assign(target=y), **FEW_LARGE))
    return tables


def judge(
    plan: Study, tables: list[dict[str, Any]], points: list[Point]
) -> Plan[list[search.Candidate]]:
    candidates = []
    for table in tables:
        given = plan.given | table
        candidates += yield from search.judged(given, points, seeds=plan.seeds, folder=plan.folder)
    by_point = [[s for s in candidates if s.point == point] for point in points]
    return [
        dataclasses.replace(own[0], loss=statistics.geometric_mean(s.loss for s in own))
        for own in by_point
    ]


def run(plan: Study, client_rates: str | None) -> None:
    tables = write_tables(plan.folder / "tables")
    with plan.workers() as workers:
        for name in [*SERVER_PARTS, *OTHER_PARTS]:
            own = dataclasses.replace(plan, given=plan.given | {"algorithm": name})
            start = {rate: resolve.resolve(own.given)[rate] for rate in search.RATES}
            best = workers.run([search.climbed(start, functools.partial(judge, own, tables))])[0][0]
            print(name, *(f"--{k}={v}" for k, v in best.point.items()), f"loss {best.loss:.3g}")


if __name__ == "__main__":
    arms.main(__doc__, "csv_presets", run)
