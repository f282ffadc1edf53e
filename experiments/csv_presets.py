"""The default rates for users' own data: those that do best over four tables at once.

The tables are scikit-learn's, saved as CSV files and dealt to clients by label. A pair of rates is
judged by the geometric mean of its validation losses.
"""

import dataclasses
import functools
import statistics
from pathlib import Path

import arms

from tff_fedopt.cli.study import Study
from tff_fedopt.settings.optimization import OTHER_PARTS, SERVER_PARTS
from tff_fedopt.studies import climb, sweep
from tff_fedopt.studies.cluster import Perform
from tff_fedopt.studies.search import Point

OBJECTIVES = {
    "breast_cancer": "classification",
    "wine": "classification",
    "digits": "classification",
    "diabetes": "regression",
}


def write_tables(folder: Path) -> list[dict[str, str]]:
    from sklearn import datasets

    folder.mkdir(parents=True, exist_ok=True)
    for name in OBJECTIVES:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        frame.to_csv(folder / f"{name}.csv", index=False)
    return [{"data_path": f"{folder}/{n}.csv", "objective": o} for n, o in OBJECTIVES.items()]


def judge(
    plan: Study, tables: list[dict[str, str]], perform: Perform, points: list[Point]
) -> list[sweep.Standing]:
    standings = [
        standing
        for table in tables
        for standing in sweep.sweep(plan.given | table, points, plan.seeds, plan.folder, perform)
    ]
    by_point = [[s for s in standings if s.point == point] for point in points]
    return [
        dataclasses.replace(own[0], loss=statistics.geometric_mean(s.loss for s in own))
        for own in by_point
    ]


def run(plan: Study, client_rates: str | None) -> None:
    tables = write_tables(plan.folder / "tables")
    with plan.performer() as perform:
        for name in [*SERVER_PARTS, *OTHER_PARTS]:
            own = dataclasses.replace(plan, given=plan.given | {"algorithm": name})
            best = climb.climb(own.given, functools.partial(judge, own, tables, perform))[0]
            print(name, *(f"--{k}={v}" for k, v in best.point.items()), f"loss {best.loss:.3g}")


if __name__ == "__main__":
    arms.main(__doc__, "csv_presets", run)
