"""Search over any flags of `train`, times seeds. Rerun the same command to resume.

Without --vary it tunes the two learning rates, by half decades, until no neighbour is better.
The winner has the lowest validation loss; or training loss, if the task validates on test data.
"""

import functools
from collections.abc import Sequence
from typing import Any

from tff_fedopt.cli import flags, study
from tff_fedopt.errors import DivergedError, InputError
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, counting

_OWN = [
    Option("vary", list, None, "NAME=A,B,C, or a log-uniform NAME=LOW..HIGH. Repeat it."),
    Option("random_points", int, None, "Draw this many points, in place of the grid.", counting),
    Option(
        "halvings",
        int,
        0,
        "Times to keep the best third, for thrice the rounds.",
        checks.not_negative,
    ),
    Option("choose_by", ("auto", "validation_loss", "train_loss"), "auto", "Never test data."),
]
OPTIONS = study.options(*_OWN)
_SHOWN = 10


def _value(name: str, text: str) -> Any:
    if name in ("seed", "task") or (
        name in resolve.OPTIONS and not resolve.OPTIONS[name].decides_result
    ):
        raise InputError(f"--vary cannot take {name}.{' Use --seeds.' * (name == 'seed')}")
    return flags.parse_only_flags(resolve.OPTIONS.values(), [f"--{name}={text}"])[name]


def main(arguments: Sequence[str]) -> None:
    from tff_fedopt.studies import climb, search, sweep
    from tff_fedopt.training import tables

    given = flags.parse_only_flags(OPTIONS, arguments)
    own, plan = flags.take(_OWN, given), study.Study.of(given, "sweep")
    axes = [search.Axis.parse(text, _value) for text in own["vary"] or ()]
    if not axes and (own["random_points"] or own["halvings"]):
        raise InputError("Say what to search, as in --vary=client_learning_rate=0.03,0.1,0.3.")
    with plan.performer() as perform:
        judge = functools.partial(
            sweep.sweep,
            plan.given,
            seeds=plan.seeds,
            folder=plan.folder,
            perform=perform,
            halvings=own["halvings"],
            criterion=own["choose_by"],
        )
        if axes:
            candidates = judge(search.points(axes, own["random_points"]))
        else:
            candidates = climb.climb(plan.given, judge)
            axes = climb.axes_of(candidates)
        best = candidates[0]
        perform(best.trials, save_model=True)
    rows: list[list[Any]] = [[*best.point, "status", "rounds", best.criterion, "run"]]
    for s in candidates:
        point = map(tables.as_cell, s.point.values())
        rows.append([*point, s.status, s.rounds, s.loss, s.trials[0].settings.experiment_name])
    tables.write(plan.folder / "sweep.csv", rows)
    if best.status != "finished":
        raise DivergedError(
            f"Every trial that went the distance diverged; see {plan.folder / 'sweep.csv'}."
        )
    trials = [
        [trial for s in group for trial in s.trials]
        for group in (candidates[:_SHOWN], candidates[_SHOWN:])
    ]
    print(plan.report(*trials))
    print(
        f"Best by {best.criterion}, {best.loss:.4g}:",
        *(f"--{k}={v}" for k, v in best.point.items()),
    )
    for name in search.edges(axes, best.point):
        print(f"Its {name} is at the edge of the search, so a better one may lie beyond.")
    print(f"Its model: {best.trials[0].outputs.results / 'model.keras'}")
