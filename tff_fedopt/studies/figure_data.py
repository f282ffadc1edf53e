"""The numbers behind each figure, which are saved beside it."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tff_fedopt.studies import table
from tff_fedopt.studies.results import Row, Run
from tff_fedopt.studies.table import Names
from tff_fedopt.training.scoring import lower_is_better


def _marked(rows: Sequence[Row], metric: str, names: Names) -> list[tuple[Row, dict[str, Any]]]:
    winners = [table.winner(group, metric) for group in table.by_condition(rows)]
    return [
        (row, {"panel": names.of_values(row.condition), "label": names.of_row(row), "best": best})
        for row in rows
        for best in [any(row is winner for winner in winners)]
    ]


def curves(rows: Sequence[Row], column: str, metric: str, names: Names) -> pd.DataFrame:
    """A curve has the rounds that all its seeds have."""
    frames = []
    for row, marks in _marked(rows, metric, names):
        seeds = pd.concat([run.column(column) for run in row.runs], axis=1).dropna().sort_index()
        values = seeds.replace([np.inf, -np.inf], np.nan).to_numpy(float)
        numbers = {"mean": values.mean(1), "ci": table.half_width(values)}
        numbers |= {"min": values.min(1), "max": values.max(1)}
        frames.append(pd.DataFrame({**marks, "x": seeds.index, **numbers}))
    return pd.concat(frames, ignore_index=True)


def spread(rows: Sequence[Row], metric: str, names: Names) -> pd.DataFrame:
    return pd.DataFrame(
        marks
        | _final(row, "test", metric)
        | {"median": table.mean(row, "test", f"{metric}_median")}
        | {"worst": table.mean(row, "test", f"{metric}_worst_tenth")}
        for row, marks in _marked(rows, metric, names)
    )


def varied(rows: Sequence[Row]) -> dict[str, str]:
    """Each setting that differs, and the split to show for it. A search is shown by validation."""
    searched = {name: "validation" for row in rows for name in row.details if name != "copy"}
    return dict.fromkeys(rows[0].condition, "test") | searched


def against(rows: Sequence[Row], name: str, split: str, metric: str, names: Names) -> pd.DataFrame:
    """Where rows differ in other details too, the best by validation stands for each value."""
    rivals: dict[tuple[str, str, Any], list[Row]] = collections.defaultdict(list)
    for row in rows:
        if name in (values := {**row.condition, **row.details}):
            others = names.of_values({n: v for n, v in row.condition.items() if n != name})
            rivals[others, names(row.entry.label), values[name]].append(row)
    winners = [row for row, marks in _marked(rows, metric, names) if marks["best"]]
    is_numeric = all(type(value) in (int, float) for *_, value in rivals)
    records = []
    for (panel, label, value), own in rivals.items():
        row = table.best_of(own, "validation", metric) or own[0]
        place = {
            "panel": panel,
            "label": label,
            "x": value if is_numeric else names.of_value(value),
        }
        records.append(
            place | _final(row, split, metric) | {"best": any(row is w for w in winners)}
        )
    return pd.DataFrame(records)


def rates(rows: Sequence[Row], metric: str, names: Names) -> pd.DataFrame:
    """For each pair of rates, the best validation over other settings; NaN if all diverged."""
    recipes: dict[tuple[str, str], list[Run]] = collections.defaultdict(list)
    for row in rows:
        panel = f"{names(row.entry.label)}\n{names.of_values(row.condition)}".strip()
        for run in row.tuning or row.runs:
            recipes[panel, run.recipe].append(run)
    frame = pd.DataFrame(
        {
            "panel": panel,
            "client": runs[0].settings["client_learning_rate"],
            "server": runs[0].settings["server_learning_rate"],
            "rounds": runs[0].settings["total_rounds"],
            "value": np.mean([run.final("validation", metric) for run in runs]),
        }
        for (panel, _), runs in recipes.items()
    )
    longest = frame.groupby("panel")["rounds"].transform("max")
    cells = frame[(frame["rounds"] == longest) | frame["value"].isna()]
    values = cells.groupby(["panel", "client", "server"], sort=False)["value"]
    grid = values.agg("min" if lower_is_better(metric) else "max").reset_index()
    return grid[grid.groupby("panel")["client"].transform("size") > 1]


def _final(row: Row, split: str, metric: str) -> dict[str, float]:
    values = [run.final(split, metric) for run in row.runs]
    return {"mean": float(np.mean(values)), "ci": table.half_width(values)}
