"""Finished runs, read back and summarised."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import parts, resolve
from tff_fedopt.training.scoring import lower_is_better

VALIDATION = "evaluation/eval/"


@dataclasses.dataclass(frozen=True)
class Run:
    summary: dict[str, Any]
    metrics: pd.DataFrame

    @classmethod
    def read(cls, folder: Path) -> Run:
        metrics = pd.read_csv(folder / "experiment.metrics.csv", index_col="round_num")
        metrics.columns = metrics.columns.str.replace("sparse_categorical_", "")
        return cls(json.loads((folder / "summary.json").read_text()), metrics)

    @property
    def settings(self) -> dict[str, Any]:
        return self.summary["settings"]

    @property
    def diverged(self) -> bool:
        return self.summary["status"] == "diverged"

    def column(self, name: str) -> pd.Series:
        return self.metrics.get(name, pd.Series(dtype=float)).dropna()


def find(places: Sequence[Path]) -> list[Run]:
    found = sorted(
        {path.parent.resolve() for place in places for path in place.rglob("summary.json")}
    )
    if not found:
        raise InputError(f"There is no finished run in {', '.join(map(str, places))}.")
    return list(map(Run.read, found))


def grouped(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Runs that differ only in their seeds, under a label that tells them from the others."""
    _require_same_data(runs)
    names = [*resolve.DECIDING, "total_rounds", "data_path"]
    names = [name for name in names if name not in ("seed", "algorithm")]
    seen: dict[tuple[str, bool, str], set[str]] = collections.defaultdict(set)
    for run, name in itertools.product(runs, names):
        seen[*_kind(run), name].add(str(run.settings.get(name)))
    groups: dict[str, list[Run]] = {}
    for run in runs:
        algorithm, centralised = _kind(run)
        label = "centralised" if centralised else algorithm
        varied = [
            n for n in names if n in run.settings and len(seen[algorithm, centralised, n]) > 1
        ]
        details = [f"{name.replace('_learning_rate', '')}={run.settings[name]}" for name in varied]
        groups.setdefault(" ".join([label, *details]), []).append(run)
    return groups


def _require_same_data(runs: Sequence[Run]) -> None:
    """Data that differs by the task's own flags is told apart in the labels."""
    if len({run.settings["task"] for run in runs}) > 1:
        raise InputError("These runs are of different tasks. Name the folders of one task's.")
    notes: dict[str, str] = {}
    for run in runs:
        flags = [run.settings.get(o.name) for o in resolve.TASK_OPTIONS if o.decides_result]
        if (other := notes.setdefault(str(flags), run.summary["data"])) != run.summary["data"]:
            raise InputError(
                f"These runs are on different data: {other!r} and {run.summary['data']!r}. Name "
                "the folders of the runs on one."
            )


def _kind(run: Run) -> tuple[str, bool]:
    return parts.label(run.settings["algorithm"]), bool(run.settings.get("centralised"))


def choose_metric(runs: Sequence[Run], metric: str | None) -> str:
    columns = [
        name.removeprefix(VALIDATION) for name in runs[0].metrics if name.startswith(VALIDATION)
    ]
    known = [name for name in columns if f"{name}_median" in columns]
    if metric is None:
        return next((name for name in ("accuracy", "recall_at_5") if name in known), "loss")
    if metric not in known:
        raise InputError(f"--metric must be one of {', '.join(known)}, but is {metric!r}.")
    return metric


def curves(groups: dict[str, list[Run]], column: str) -> pd.DataFrame:
    """By label and round: the mean over seeds, and the lowest and highest."""
    frames = {
        label: pd.concat([run.column(column) for run in runs], axis=1).agg(
            ["mean", "min", "max"], axis=1
        )
        for label, runs in groups.items()
        if any(len(run.column(column)) for run in runs)
    }
    return pd.concat(frames, names=["label", "round"]) if frames else pd.DataFrame()


def _row(run: Run, metric: str, target: float | None, last_rounds: int | None) -> dict[str, float]:
    curve, summary = run.column(VALIDATION + metric), run.summary
    test = {} if run.diverged else summary["test"]
    row = {"test": test.get(metric), "worst tenth": test.get(f"{metric}_worst_tenth")}
    if last_rounds:
        last = curve[(curve.index > summary["rounds"] - last_rounds) & (not run.diverged)]
        row["last rounds"], row["swing"] = last.mean(), last.diff().abs().mean()
    if target is not None:
        reached = curve.index[curve <= target if lower_is_better(metric) else curve >= target]
        traffic = run.column("round/bytes_down") + run.column("round/bytes_up")
        row["rounds to target"] = reached[0] if len(reached) else None
        row["MB to target"] = traffic.loc[: reached[0]].sum() / 1e6 if len(reached) else None
    row["seconds"] = sum(summary["seconds"].values())
    row |= {
        f"{side} state, kB": summary[f"{side}_state_bytes"] / 1e3 for side in ("server", "client")
    }
    return {name: np.nan if value is None else value for name, value in row.items()}


def table(
    groups: dict[str, list[Run]], metric: str, target: float | None, last_rounds: int | None
) -> pd.DataFrame:
    """Means over seeds. One seed that diverged or missed the target leaves that mean empty."""
    rows = {}
    for label, runs in groups.items():
        by_seed = pd.DataFrame([_row(run, metric, target, last_rounds) for run in runs])
        row = {"seeds": len(runs), "diverged": sum(run.diverged for run in runs)}
        for name, values in by_seed.items():
            row[name] = values.mean(skipna=False)
            if name in ("test", "last rounds"):
                row[f"{name} sd"] = values.std(skipna=False)
        rows[label] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")


def rate_grid(runs: Sequence[Run], metric: str) -> pd.DataFrame:
    """The last validation of runs that differ in their rates; empty where one diverged."""
    rows = [
        {
            "algorithm": _kind(run)[0],
            "client": run.settings["client_learning_rate"],
            "server": run.settings["server_learning_rate"],
            "rounds": run.settings["total_rounds"],
            "value": np.nan if run.diverged else run.summary["validation"][metric],
        }
        for run in runs
        if not run.settings.get("centralised")
    ]
    frame = pd.DataFrame(rows, columns=["algorithm", "client", "server", "rounds", "value"]).astype(
        {"value": float}
    )
    frame = frame[(frame["rounds"] == frame["rounds"].max()) | frame["value"].isna()]
    cells = frame.groupby(["algorithm", "client", "server"], sort=False)["value"]
    grid = cells.agg(lambda values: values.mean(skipna=False)).reset_index()
    return grid[grid.groupby("algorithm")["server"].transform("nunique") > 1]
