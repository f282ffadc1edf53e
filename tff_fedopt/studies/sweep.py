"""Searching for the best settings, with successive halving."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.studies.cluster import Perform
from tff_fedopt.studies.search import Point
from tff_fedopt.studies.trial import Trial

_KEEP_ONE_IN = 3


@dataclasses.dataclass(frozen=True)
class Candidate:
    """How a point did. `loss` is the mean over seeds, and infinite if any of them diverged."""

    point: Point
    rounds: int
    criterion: str
    loss: float
    status: str
    trials: Sequence[Trial]


def sweep(
    given: Mapping[str, Any],
    points: Sequence[Point],
    seeds: Sequence[int],
    folder: Path,
    perform: Perform,
    *,
    halvings: int = 0,
    criterion: str = "auto",
) -> list[Candidate]:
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
        results = perform(trials)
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
