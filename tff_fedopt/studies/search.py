"""The one search: it judges some points, and may then climb from the best to its neighbours."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.studies.axes import Axis, Point
from tff_fedopt.studies.trial import Trial
from tff_fedopt.studies.workers import Plan

RATES = ("client_learning_rate", "server_learning_rate")
_KEEP_ONE_IN = 3
_STEPS_A_DECADE = 2
_MOST_MOVES = 12
type Judge = Callable[[list[Point]], Plan[list[Candidate]]]


@dataclasses.dataclass(frozen=True)
class Candidate:
    """How a point did. `loss` is the mean over seeds, and infinite if any of them diverged."""

    point: Point
    rounds: int
    criterion: str
    loss: float
    status: str
    trials: Sequence[Trial]


def judged(
    given: Mapping[str, Any],
    points: Sequence[Point],
    *,
    seeds: Sequence[int],
    folder: Path,
    halvings: int = 0,
    criterion: str = "auto",
) -> Plan[list[Candidate]]:
    """Each point as last judged, best first. A halving keeps a third, for thrice the rounds."""
    total_rounds = max(resolve.resolve({**given, **point}).total_rounds for point in points)
    alive = list(points)
    stopped: list[Candidate] = []
    for level in range(halvings, -1, -1):
        rounds = math.ceil(total_rounds / _KEEP_ONE_IN**level)
        # Seed by seed, so that a worker's next trial can reuse what it has traced.
        trials = [
            Trial({**given, **point, "seed": seed, "total_rounds": rounds}, folder)
            for seed in seeds
            for point in alive
        ]
        results = yield trials
        judged_by = _criterion(criterion, results)
        candidates = [
            _candidate(
                point, rounds, judged_by, trials[index :: len(alive)], results[index :: len(alive)]
            )
            for index, point in enumerate(alive)
        ]
        candidates.sort(key=lambda candidate: candidate.loss)
        kept = [
            s for s in candidates[: math.ceil(len(alive) / _KEEP_ONE_IN)] if s.status == "finished"
        ]
        if not (level and kept):
            break
        halted = [
            dataclasses.replace(s, status="stopped") if s.status == "finished" else s
            for s in candidates[len(kept) :]
        ]
        alive, stopped = [candidate.point for candidate in kept], halted + stopped
    return candidates + stopped


def climbed(
    start: Point, judge: Judge, budget: int | None = None, fits: Callable[[Point], bool] = bool
) -> Plan[list[Candidate]]:
    """From `start` by half decades, to neighbours that `fits` allows. Best first.

    It tries all around the best at once, until none is better. With a `budget` it tries that many
    points, one at a time, and keeps to a direction while that gains.
    """
    steps, turn = directions(list(start)), 0
    tried: list[Candidate] = []
    fresh = [start]
    for _ in range(budget or _MOST_MOVES):
        # Among points that all diverged, lower rates come first, so the search heads down.
        tried = sorted(
            [*tried, *(yield from judge(fresh))], key=lambda c: (c.loss, *c.point.values())
        )
        turn += tried[0].point not in fresh
        seen = [candidate.point for candidate in tried]
        unseen = (
            (number, point)
            for centre in seen[: None if budget else 1]
            for number in range(turn, turn + len(steps))
            if (point := moved(centre, steps[number % len(steps)])) not in seen
        )
        options = list(itertools.islice((o for o in unseen if fits(o[1])), 1 if budget else None))
        if not options:
            break
        turn, fresh = options[0][0], [point for _, point in options]
    return tried


def directions(names: Sequence[str]) -> list[dict[str, int]]:
    """Each setting alone; and the two rates against each other, since they trade off."""
    steps = [{name: sign} for name in names for sign in (-1, 1)]
    trades = [dict(zip(RATES, signs, strict=True)) for signs in ((-1, 1), (1, -1))]
    return steps + trades * (set(RATES) <= set(names))


def moved(point: Point, step: Mapping[str, int]) -> Point:
    """To the next half decade, or for an epsilon the next decade, that is not close by."""
    new = dict(point)
    for name, sign in step.items():
        per_decade = 1 if name.endswith("epsilon") else _STEPS_A_DECADE
        place = sign * math.floor(sign * math.log10(point[name]) * per_decade + 1.25 * abs(sign))
        value = float(f"{10 ** (place / per_decade):.3g}")
        new[name] = (
            (round(value) if isinstance(point[name], int) else value) if sign else point[name]
        )
    return new


def axes_of(candidates: Sequence[Candidate]) -> list[Axis]:
    return [Axis(name, sorted({c.point[name] for c in candidates})) for name in candidates[0].point]


def _criterion(chosen: str, results: Sequence[Mapping[str, Any]]) -> str:
    has_validation = all("validation_loss" in r for r in results if r["status"] == "finished")
    if chosen == "validation_loss" and not has_validation:
        raise InputError("This task validates on its test split, so use --choose_by=train_loss.")
    if chosen == "auto":
        return "validation_loss" if has_validation else "train_loss"
    return chosen


def _candidate(
    point: Point,
    rounds: int,
    criterion: str,
    trials: Sequence[Trial],
    results: Sequence[Mapping[str, Any]],
) -> Candidate:
    loss = statistics.fmean(result.get(criterion, math.inf) for result in results)
    if not math.isfinite(loss):
        return Candidate(point, rounds, criterion, math.inf, "diverged", trials)
    return Candidate(point, rounds, criterion, loss, "finished", trials)
