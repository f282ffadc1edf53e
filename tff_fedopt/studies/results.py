"""Finished runs, read back and gathered into the rows of a report."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import parts, resolve
from tff_fedopt.studies import manifest
from tff_fedopt.studies.compare import CENTRALISED

VALIDATION = "evaluation/eval/"


@dataclasses.dataclass(frozen=True)
class Run:
    summary: dict[str, Any]
    metrics: pd.DataFrame

    @classmethod
    def read(cls, folder: Path) -> Run:
        metrics = pd.read_csv(folder / "experiment.metrics.csv", index_col="round_num")
        summary = json.loads((folder / "summary.json").read_text())
        if "sparse_categorical_accuracy" not in summary.get("test", {}):  # the reference's name
            metrics.columns = metrics.columns.str.replace("sparse_categorical_", "")
        return cls(summary, metrics)

    @property
    def settings(self) -> dict[str, Any]:
        return self.summary["settings"]

    @property
    def recipe(self) -> str:
        """Equal for runs that differ only in their seeds."""
        return str(
            [
                (n, v)
                for n in _telling([self])
                if (v := self.settings.get(n)) not in (None, _default(n))
            ]
        )

    @property
    def diverged(self) -> bool:
        return self.summary["status"] == "diverged"

    def final(self, split: str, metric: str) -> float:
        """NaN if it diverged."""
        value = self.summary.get(split, {}).get(metric)
        return float("nan") if value is None else value

    def column(self, name: str) -> pd.Series:
        return self.metrics.get(name, pd.Series(dtype=float)).dropna()


@dataclasses.dataclass(frozen=True)
class Row:
    """Runs that differ only in their seeds.

    Attributes:
      condition: rows are compared with those that have the same.
      details: what else tells it from the other rows of its algorithm under that condition.
    """

    entry: manifest.Entry
    runs: Sequence[Run]
    tuning: Sequence[Run] = ()
    condition: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings


def of_study(folder: Path, entries: Iterable[manifest.Entry]) -> list[Row]:
    def read(names: Sequence[str]) -> list[Run]:
        return [Run.read(folder / "results" / name) for name in names]

    return [Row(entry, read(entry.runs), read(entry.tuning)) for entry in entries]


def find(places: Sequence[Path], *, all_trials: bool = False) -> tuple[list[Row], int]:
    """The rows, and the number of studies' trials that are in none."""
    found = {path.parent.resolve() for place in places for path in place.rglob("summary.json")}
    studies = {path.parent.resolve() for place in places for path in place.rglob(manifest.NAME)}
    rows, left_out = [], 0
    for study in [] if all_trials else sorted(studies):
        own = {folder for folder in found if folder.parent == study / "results"}
        found, entries = found - own, manifest.read(study)
        # One that a later command has taken up again, and not yet finished, has no summary.
        if waiting := {n for e in entries for n in (*e.runs, *e.tuning)} - {f.name for f in own}:
            raise InputError(
                f"{study / 'results' / min(waiting)} is not finished. Run the study's last command "
                "again, or give --all_trials."
            )
        rows += of_study(study, entries)
        left_out += len(own) - len({name for entry in entries for name in entry.runs})
    groups: dict[str, list[Run]] = collections.defaultdict(list)
    for run in map(Run.read, sorted(found)):
        groups[run.recipe].append(run)
    for runs in groups.values():
        settings = runs[0].settings
        label = CENTRALISED if settings.get("centralised") else parts.label(settings["algorithm"])
        rows += [Row(manifest.Entry(label, {}, []), own) for own in _without_repeats(runs)]
    if not rows:
        raise InputError(f"There is no finished run in {', '.join(map(str, places))}.")
    return rows, left_out


def _without_repeats(runs: Sequence[Run]) -> list[list[Run]]:
    """A seed that was run twice is no second sample, so it starts another row."""
    rows: dict[int, list[Run]] = collections.defaultdict(list)
    seen: collections.Counter[int] = collections.Counter()
    for run in runs:
        rows[seen[run.settings["seed"]]].append(run)
        seen[run.settings["seed"]] += 1
    return list(rows.values())


def told_apart(rows: Sequence[Row]) -> list[Row]:
    """With their conditions and details. Rows of one condition come together."""
    federated = [row for row in rows if not row.settings.get("centralised")]
    stated = list(dict.fromkeys(name for row in rows for name in row.entry.condition))
    _require_same_data([run for row in rows for run in row.runs], "data_path" in stated)
    groups: dict[str, list[Row]] = collections.defaultdict(list)
    for row in federated:
        groups[str(_condition(row, stated))].append(row)
    names = stated + [
        name
        for name in resolve.PROBLEM
        if name not in stated and any(_differs(name, group) for group in groups.values())
    ]
    by_condition: dict[str, list[Row]] = collections.defaultdict(list)
    for row in rows:
        condition = _condition(row, names)
        by_condition[str(condition)].append(dataclasses.replace(row, condition=condition))
    return [row for group in by_condition.values() for row in _detailed(group)]


def _condition(row: Row, names: Sequence[str]) -> dict[str, Any]:
    return {name: row.entry.condition.get(name, row.settings.get(name)) for name in names}


def _detailed(rows: Sequence[Row]) -> Iterable[Row]:
    namesakes: dict[str, list[Row]] = collections.defaultdict(list)
    for row in rows:
        namesakes[row.entry.label].append(row)
    names = {
        label: [name for name in _telling([r.runs[0] for r in own]) if _differs(name, own)]
        for label, own in namesakes.items()
    }
    seen: collections.Counter[str] = collections.Counter()
    for row in rows:
        details = {n: row.settings[n] for n in names[row.entry.label] if n in row.settings}
        seen[key := f"{row.entry.label} {details}"] += 1
        yield dataclasses.replace(
            row, details=details | ({"copy": seen[key]} if seen[key] > 1 else {})
        )


def _telling(runs: Sequence[Run]) -> list[str]:
    names = [*resolve.deciding(*(run.settings for run in runs)), "total_rounds", "data_path"]
    return [name for name in dict.fromkeys(names) if name != "seed"]


def _default(name: str) -> Any:
    """Of an option that older runs do not have."""
    option = resolve.OPTIONS.get(name)
    return option.default if option and not option.named_at_default else None


def _differs(name: str, rows: Sequence[Row]) -> bool:
    return len({str(row.settings[name]) for row in rows if name in row.settings}) > 1


def _require_same_data(runs: Sequence[Run], is_varied: bool) -> None:
    """Conditions tell apart data that differs by a task's flags, or a file that `is_varied`."""
    if len({run.settings["task"] for run in runs}) > 1:
        raise InputError("These runs are of different tasks. Name the folders of one task's.")
    notes: dict[str, str] = {}
    for run in runs:
        flags = [run.settings.get(o.name) for o in resolve.TASK_OPTIONS if o.decides_result]
        flags.append(run.settings.get("data_path") if is_varied else None)
        if (other := notes.setdefault(str(flags), run.summary["data"])) != run.summary["data"]:
            raise InputError(
                f"These runs are on different data: {other!r} and {run.summary['data']!r}. Name "
                "the folders of the runs on one."
            )


def choose_metric(runs: Sequence[Run], metric: str | None) -> str:
    columns = [
        name.removeprefix(VALIDATION) for name in runs[0].metrics if name.startswith(VALIDATION)
    ]
    known = [name for name in columns if f"{name}_median" in columns]
    if metric is None:
        usual = ["accuracy", "recall_at_5", *(n for n in known if n.endswith("accuracy"))]
        return next((name for name in usual if name in known), "loss")
    if metric not in known:
        raise InputError(f"--metric must be one of {', '.join(known)}, but is {metric!r}.")
    return metric
