"""Tuning the two learning rates without naming a grid."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tff_fedopt.settings import resolve
from tff_fedopt.studies.search import Axis, Point
from tff_fedopt.studies.sweep import Standing

TUNED = ("client_learning_rate", "server_learning_rate")
_STEPS_A_DECADE = 2
_MOST_MOVES = 12
_AROUND = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


def climb(
    given: Mapping[str, Any], judge: Callable[[list[Point]], Sequence[Standing]]
) -> list[Standing]:
    """From the rates of `given` by half decades, until no neighbour is better. Best first."""
    settings = resolve.resolve(given)
    client, server = (round(_STEPS_A_DECADE * math.log10(settings[name])) for name in TUNED)
    tried: list[Standing] = []
    for _ in range(_MOST_MOVES):
        around = [_point(client + up, server + right) for up, right in _AROUND]
        fresh = [point for point in around if point not in [s.point for s in tried]]
        if not fresh:
            break
        # Among points that all diverged, lower rates come first, so the search heads down.
        tried = sorted([*tried, *judge(fresh)], key=lambda s: (s.loss, *s.point.values()))
        client, server = (round(_STEPS_A_DECADE * math.log10(r)) for r in tried[0].point.values())
    return tried


def axes_of(standings: Sequence[Standing]) -> list[Axis]:
    return [Axis(name, sorted({s.point[name] for s in standings})) for name in TUNED]


def _point(*steps: int) -> Point:
    rates = (float(f"{10 ** (step / _STEPS_A_DECADE):.3g}") for step in steps)
    return dict(zip(TUNED, rates, strict=True))
