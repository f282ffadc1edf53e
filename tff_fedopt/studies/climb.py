"""Tuning the two learning rates without naming a grid."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tff_fedopt.experiment.settings import resolve
from tff_fedopt.studies.search import Axis, Point
from tff_fedopt.studies.sweep import Candidate

TUNED = ("client_learning_rate", "server_learning_rate")
_STEPS_A_DECADE = 2
_MOST_MOVES = 12


def climb(
    given: Mapping[str, Any], judge: Callable[[list[Point]], Sequence[Candidate]]
) -> list[Candidate]:
    """From the rates of `given` by half decades, until no neighbour is better. Best first."""
    best: Mapping[str, Any] = resolve.resolve(given)
    tried: list[Candidate] = []
    for _ in range(_MOST_MOVES):
        points = [_moved(best, 0, 0), *around(best)]
        fresh = [point for point in points if point not in [s.point for s in tried]]
        if not fresh:
            break
        # Among points that all diverged, lower rates come first, so the search heads down.
        tried = sorted([*tried, *judge(fresh)], key=lambda s: (s.loss, *s.point.values()))
        best = tried[0].point
    return tried


def around(point: Mapping[str, Any], *, corners: bool = False) -> list[Point]:
    """The rates trade off, so one may rise as the other falls. At `corners`, both move alike."""
    steps = [s for s in itertools.product((-1, 0, 1), repeat=2) if any(s)]
    return [_moved(point, *step) for step in steps if corners or step[0] != step[1]]


def axes_of(candidates: Sequence[Candidate]) -> list[Axis]:
    return [Axis(name, sorted({s.point[name] for s in candidates})) for name in TUNED]


def _moved(point: Mapping[str, Any], *steps: int) -> Point:
    places = np.rint(_STEPS_A_DECADE * np.log10([point[name] for name in TUNED])) + steps
    rates = (float(f"{rate:.3g}") for rate in 10 ** (places / _STEPS_A_DECADE))
    return dict(zip(TUNED, rates, strict=True))
