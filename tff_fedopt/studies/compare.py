"""Algorithms side by side, on the same cohorts and initial weights."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import resolve, training
from tff_fedopt.studies import search
from tff_fedopt.studies.climb import TUNED
from tff_fedopt.studies.cluster import Perform
from tff_fedopt.studies.sweep import Candidate, sweep
from tff_fedopt.studies.trial import Trial

_REACH = 10
"""Tuning looks this many times above and below each starting rate."""


def settings_by_algorithm(
    given: Mapping[str, Any], algorithms: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Each algorithm gets the flags that apply to it. One that applies to none is an error."""
    chosen = {name: resolve.applicable({**given, "algorithm": name}) for name in algorithms}
    for name in given.keys() - {name for settings in chosen.values() for name in settings}:
        raise InputError(
            f"--{name} has no effect on any of these: it needs {resolve.OPTIONS[name].needs}."
        )
    for settings in chosen.values():
        resolve.resolve(settings)
    return chosen


def centralised(given: Mapping[str, Any]) -> dict[str, Any]:
    """Plain SGD on the pooled data, at the task's client rate for FedAvg unless one is given."""
    shared = {o.name for o in (*resolve.TASK_OPTIONS, *training.RUN_OPTIONS)}
    shared |= {
        "clients_per_round",
        "client_batch_size",
        "client_epochs_per_round",
        "client_learning_rate",
    }
    kept = {name: value for name, value in given.items() if name in shared}
    return kept | {"algorithm": "fedavg", "centralised": True, "server_learning_rate": 1.0}


def tune(
    given: Mapping[str, Any], budget: int, seed: int, folder: Path, perform: Perform
) -> list[Candidate]:
    """The starting rates and `budget - 1` random ones around them, best first."""
    start = {name: resolve.resolve(given)[name] for name in TUNED}
    axes = [
        search.Axis(name, (rate / _REACH, rate * _REACH), is_range=True)
        for name, rate in start.items()
    ]
    points = [start, *(search.points(axes, budget - 1) if budget > 1 else [])]
    candidates = sweep(given, points, [seed], folder, perform)
    for name in search.edges(axes, candidates[0].point):
        logging.warning("%s: the best %s is at the edge of those tried.", given["algorithm"], name)
    return candidates


def trials_of(
    chosen: Mapping[str, Mapping[str, Any]], seeds: Sequence[int], folder: Path
) -> list[Trial]:
    for settings in chosen.values():
        resolve.require_rates(resolve.resolve(settings))
    return [
        Trial({**settings, "seed": seed}, folder) for settings in chosen.values() for seed in seeds
    ]
