"""The cells of a comparison: an algorithm under a condition, tuned like all the others."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import parts, resolve, training
from tff_fedopt.studies import axes, search
from tff_fedopt.studies.axes import Point
from tff_fedopt.studies.manifest import Entry
from tff_fedopt.studies.trial import Trial
from tff_fedopt.studies.workers import Plan

CENTRALISED = "centralised"
_TUNED_UNLESS_GIVEN = (
    *(f"server_{kind}_epsilon" for kind in ("adam", "yogi", "adagrad")),
    *("proximal_strength", "feddyn_alpha", "fedexp_epsilon"),
)


@dataclasses.dataclass(frozen=True)
class Cell:
    label: str
    condition: Point
    given: dict[str, Any]

    def start(self, also: Sequence[str]) -> Point:
        """The settings to tune, at their first values."""
        settings = resolve.resolve(self.given)
        names = [*search.RATES, *(n for n in _TUNED_UNLESS_GIVEN if n not in self.given), *also]
        if self.label == CENTRALISED:  # where the two rates would be one
            names.remove("server_learning_rate")
        start = {name: settings[name] for name in names if name in settings}
        for name in also:
            if "." in name and (parameter := parts.parameter(name, settings)):
                start.setdefault(name, parameter.default)
        for name, value in start.items():
            if isinstance(value, bool) or not isinstance(value, int | float) or value <= 0:
                raise InputError(f"Tuning starts from a positive number, but {name} is {value!r}.")
        return {name: value for name, value in start.items() if name not in self.condition}


@dataclasses.dataclass(frozen=True)
class Tuning:
    budget: int
    seed: int
    also: Sequence[str]


def cells(
    given: Mapping[str, Any], algorithms: Sequence[str], conditions: Sequence[Point], ceiling: bool
) -> list[Cell]:
    """Each algorithm gets the settings that apply to it. One that applies to none is an error."""
    found = []
    for condition in conditions:
        shared = {n: value for n, value in {**given, **condition}.items() if value is not None}
        for name in algorithms:
            own = resolve.applicable({**shared, "algorithm": name})
            found.append(Cell(parts.label(name), condition, own))
        if ceiling:
            found.append(Cell(CENTRALISED, condition, _centralised(shared)))
    resolve.require_effect([*given, *conditions[0]], [resolve.resolve(c.given) for c in found])
    return found


def _centralised(given: Mapping[str, Any]) -> dict[str, Any]:
    """Plain SGD on the pooled data, at the task's client rate for FedAvg unless one is given."""
    shared = {o.name for o in (*resolve.TASK_OPTIONS, *training.RUN_OPTIONS)}
    shared |= {"clients_per_round", "client_batch_size", "client_epochs_per_round"}
    shared |= {"client_learning_rate", "initial_weights", "patience"}
    kept = {name: value for name, value in given.items() if name in shared or "." in name}
    own = {"algorithm": "fedavg", "centralised": True, "server_learning_rate": 1.0}
    return resolve.applicable(kept | own)


def plan(cell: Cell, tuning: Tuning | None, seeds: Sequence[int], folder: Path) -> Plan[Entry]:
    given, tried = cell.given, []
    if tuning and (start := cell.start(tuning.also)):
        judge = functools.partial(search.judged, given, seeds=[tuning.seed], folder=folder)
        fits = functools.partial(_fits, given)
        tried = yield from search.climbed(start, judge, tuning.budget, fits)
        given = given | tried[0].point
    resolve.require_rates(resolve.resolve(given))
    trials = [Trial(given | {"seed": seed}, folder) for seed in seeds]
    yield trials
    tuned = tried[0].point if tried else {}
    edges = axes.edges(search.axes_of(tried), tuned) if tried else []
    others = [trial for candidate in tried for trial in candidate.trials]
    return Entry.of(cell.label, cell.condition, trials, tuning=others, tuned=tuned, edges=edges)


def _fits(given: Mapping[str, Any], point: Point) -> bool:
    try:
        resolve.resolve({**given, **point})
    except InputError:
        return False
    return all(point.values())
