"""A report's numbers: means over seeds, their intervals, and paired differences."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from tff_fedopt.studies.compare import CENTRALISED
from tff_fedopt.studies.results import VALIDATION, Row, Run
from tff_fedopt.training.scoring import lower_is_better


@dataclasses.dataclass(frozen=True)
class Names:
    """What algorithms, settings and metrics are called. `own` has the user's names for ours."""

    own: Mapping[str, str]

    def __call__(self, name: str) -> str:
        return self.own.get(name, name)

    def of_values(self, values: Mapping[str, Any]) -> str:
        return ", ".join(
            f"{self.own.get(name, name.replace('_learning_rate', ''))}={self.of_value(value)}"
            for name, value in values.items()
        )

    def of_value(self, value: Any) -> str:
        text = (
            f"{value:.10g}" if isinstance(value, float) else "none" if value is None else str(value)
        )
        return self(text)

    def of_row(self, row: Row) -> str:
        return self(f"{self(row.entry.label)} {self.of_values(row.details)}".strip())

    def in_full(self, row: Row) -> str:
        return f"{self.of_row(row)} {self.of_values(row.condition)}".strip()


def half_width(samples: Any) -> Any:
    """Of Student's 95% interval for the mean along the last axis; NaN for one sample."""
    count = np.shape(samples)[-1]
    if count < 2:
        return np.full(np.shape(samples)[:-1], np.nan)[()]
    error = np.std(samples, axis=-1, ddof=1) / np.sqrt(count)
    return scipy.special.stdtrit(count - 1, 0.975) * error


def by_condition(rows: Sequence[Row]) -> list[list[Row]]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[str(row.condition)].append(row)
    return list(groups.values())


def mean(row: Row, split: str, metric: str) -> float:
    return float(np.mean([run.final(split, metric) for run in row.runs]))


def best_of(rows: Sequence[Row], split: str, metric: str) -> Row | None:
    sign = 1 if lower_is_better(metric) else -1
    finite = [row for row in rows if np.isfinite(mean(row, split, metric))]
    return min(finite, key=lambda row: sign * mean(row, split, metric), default=None)


def winner(rows: Sequence[Row], metric: str) -> Row | None:
    """Among rows of one condition: a sweep's own choice, or else the best mean test."""
    rivals = [r for r in rows if r.entry.label != CENTRALISED and r.entry.is_best is not False]
    return best_of(rivals, "test", metric) if len(rows) > 1 else None


def of(
    rows: Sequence[Row], metric: str, target: float | None, last_rounds: int | None, names: Names
) -> pd.DataFrame:
    """One seed that diverged or missed the target leaves that mean empty."""
    records = []
    for group in by_condition(rows):
        best = winner(group, metric)
        for row in group:
            record = {"run": names.in_full(row), "algorithm": names.of_row(row), **row.condition}
            record |= {"seeds": len(row.runs), "diverged": sum(run.diverged for run in row.runs)}
            by_seed = pd.DataFrame([_of_run(r, metric, target, last_rounds) for r in row.runs])
            for name, values in by_seed.astype(float).items():
                record[name] = values.mean(skipna=False)
                if name in ("test", "last rounds"):
                    record[f"{name} ci"] = half_width(values.to_numpy())
                    record[f"{name} sd"] = values.std(skipna=False)
                if name == "test" and len(rows) > 1:
                    record |= _difference(row, group[0], metric)
            records.append(record | dict(row.entry.tuned) | {"best": row is best})
    table = pd.DataFrame(records)
    return table[[*table.columns.drop("best"), "best"]]


def _difference(row: Row, first: Row, metric: str) -> dict[str, float]:
    """Seed by seed, over the seeds that both have."""
    own, other = (
        {r.settings["seed"]: r.final("test", metric) for r in x.runs} for x in (row, first)
    )
    gaps = [own[seed] - other[seed] for seed in own if seed in other]
    if row is first or not gaps:
        return {"difference": np.nan, "difference ci": np.nan}
    return {"difference": float(np.mean(gaps)), "difference ci": half_width(gaps)}


def _of_run(run: Run, metric: str, target: float | None, last_rounds: int | None) -> dict[str, Any]:
    curve, summary = run.column(VALIDATION + metric), run.summary
    row = {
        "test": run.final("test", metric),
        "worst tenth": run.final("test", f"{metric}_worst_tenth"),
    }
    if "privacy" in summary:
        row["epsilon"] = summary["privacy"]["epsilon"]
    if last_rounds:
        last = curve[(curve.index > summary["rounds"] - last_rounds) & (not run.diverged)]
        row["last rounds"], row["swing"] = last.mean(), last.diff().abs().mean()
    if target is not None:
        reached = curve.index[curve <= target if lower_is_better(metric) else curve >= target]
        traffic = run.column("round/bytes_down") + run.column("round/bytes_up")
        row["rounds to target"] = reached[0] if len(reached) else np.nan
        row["MB to target"] = traffic.loc[: reached[0]].sum() / 1e6 if len(reached) else np.nan
    # A median, since any round may be one that traces or compiles.
    row["seconds"] = run.column("training_time_in_seconds").median() * summary["rounds"]
    return row | {
        f"{side} state, kB": summary[f"{side}_state_bytes"] / 1e3 for side in ("server", "client")
    }


def with_interval(
    value: float, half: float, *, signed: bool = False, like: float | None = None
) -> str:
    """To three figures of the value, or of the number that it is `like`."""
    if not np.isfinite(value):
        return "-"
    size = abs(value if like is None or not np.isfinite(like) else like)
    places = int(np.clip(2 - np.floor(np.log10(size or 1)), 0, 12))
    return f"{value:{'+' * signed}.{places}f}" + f" ± {half:.{places}f}" * bool(np.isfinite(half))


def as_text(table: pd.DataFrame, conditions: Sequence[str], names: Names) -> pd.DataFrame:
    """For reading: an interval stands beside its mean, and the winner has a star."""
    text = table.map(_cell).assign(**{name: table[name].map(names.of_value) for name in conditions})
    text["algorithm"] += table["best"].map({True: " *", False: ""})
    for name in {"test", "difference", "last rounds"}.intersection(table):
        columns = table[name], table[f"{name} ci"], table["test"]
        text[name] = [
            with_interval(value, half, signed=name == "difference", like=like)
            for value, half, like in zip(*columns, strict=True)
        ]
    hidden = ["run", "best", *(name for name in table if name.endswith((" ci", " sd")))]
    hidden += ["diverged"] * (not table["diverged"].any())
    short = {name: name.replace("_learning_rate", " rate") for name in text}
    return text.drop(columns=hidden).rename(columns=short | dict(names.own))


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "-" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
