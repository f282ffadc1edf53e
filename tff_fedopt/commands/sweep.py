"""A search for one algorithm's best settings."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from tff_fedopt.commands import inputs, runs, study
from tff_fedopt.commands.keywords import StudySettings
from tff_fedopt.errors import DivergedError, InputError
from tff_fedopt.experiment.settings import flags, parts, resolve
from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, counting
from tff_fedopt.training import tables

if TYPE_CHECKING:
    from tff_fedopt.studies.axes import Axis, Point
    from tff_fedopt.studies.report import Report
    from tff_fedopt.studies.search import Candidate
    from tff_fedopt.studies.workers import Plan

_OWN = [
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
OPTIONS = study.options(
    Option("vary", list, None, "NAME=A,B,C, or a log-uniform NAME=LOW..HIGH. Repeat it."), *_OWN
)


def sweep(
    *,
    model: Any = None,
    clients: Any = None,
    validation: Any = None,
    test: Any = None,
    vary: Mapping[str, Any] | Sequence[str] | None = None,
    random_points: int | None = None,
    halvings: int = 0,
    choose_by: str = "auto",
    **settings: Unpack[StudySettings],
) -> "Report":  # noqa: UP037 (help() evaluates it)
    """Searches over settings, as `tff-fedopt sweep` does.

    The result is as from `compare`, with a row for each point. Its `best` has the winner, as a
    `Run` with a model; or one for each value of a varied setting that defines the problem.

    Args:
      model: as for `train`.
      clients: likewise.
      validation: likewise.
      test: likewise.
      vary: for each setting, its values, or a log-uniform range as `"LOW..HIGH"`. Without it, the
        two learning rates move by half decades until no neighbour is better.
      random_points: draw so many, in place of the grid.
      halvings: times to keep the best third of the points, for thrice the rounds.
      choose_by: `validation_loss` or `train_loss`; by default the first, if it is not the test's.
      **settings: any other flag of the command, such as `seeds`.

    Example:
      >>> study = tff_fedopt.sweep(task="digits", vary={"client_learning_rate": [1e-4, 0.3]},
      ...                          seeds=[0], total_rounds=2, workers=0)
      >>> study.best[0].summary["settings"]["client_learning_rate"]
      0.3
    """
    from tff_fedopt.studies import axes

    own = {"random_points": random_points, "halvings": halvings, "choose_by": choose_by}
    own, varied = flags.take(_OWN, own), axes.read(vary)
    problem = [axis for axis in varied if axis.name in (*resolve.PROBLEM, "total_rounds")]
    searched, conditions = [axis for axis in varied if axis not in problem], axes.points(problem)
    if not searched and (random_points or halvings):
        raise InputError("Say what to search, as in --vary=client_learning_rate=0.03,0.1,0.3.")
    points = axes.points(searched, random_points) if varied else None
    plan = study.Study.of(inputs.as_settings(settings, model, clients, validation, test), "sweep")
    with plan.workers() as workers:
        rankings = workers.run([_ranking(plan, where, points, own) for where in conditions])
    _write_points(plan, conditions, rankings)
    if not any(ranking[0].status == "finished" for ranking in rankings):
        raise DivergedError(
            f"Every trial that went the distance diverged; see {plan.folder / 'sweep.csv'}."
        )
    return _report(plan, conditions, rankings, searched)


def _ranking(
    plan: study.Study, condition: Point, points: list[Point] | None, own: dict[str, Any]
) -> Plan[list[Candidate]]:
    from tff_fedopt.studies import search

    given = plan.given | condition
    judge = functools.partial(
        search.judged,
        given,
        seeds=plan.seeds,
        folder=plan.folder,
        halvings=own["halvings"],
        criterion=own["choose_by"],
    )
    if points is None:
        start = {name: resolve.resolve(given)[name] for name in search.RATES}
        ranking = yield from search.climbed(start, judge)
    else:
        ranking = yield from judge(points)
    yield [dataclasses.replace(trial, saves_model=True) for trial in ranking[0].trials]
    return ranking


def _write_points(
    plan: study.Study, conditions: list[Point], rankings: list[list[Candidate]]
) -> None:
    first = rankings[0][0]
    rows: list[list[Any]] = [
        [*conditions[0], *first.point, "status", "rounds", first.criterion, "run"]
    ]
    for condition, ranking in zip(conditions, rankings, strict=True):
        for c in ranking:
            point = map(tables.as_cell, [*condition.values(), *c.point.values()])
            rows.append([*point, c.status, c.rounds, c.loss, c.trials[0].settings.experiment_name])
    tables.write(plan.folder / "sweep.csv", rows)


def _report(
    plan: study.Study,
    conditions: list[Point],
    rankings: list[list[Candidate]],
    searched: list[Axis],
) -> Report:
    from tff_fedopt.studies import axes, search
    from tff_fedopt.studies.manifest import Entry

    entries, lines, winners = [], [], []
    for condition, ranking in zip(conditions, rankings, strict=True):
        best = ranking[0]
        has_winner = best.status == "finished" and bool(best.point)
        for c in ranking:
            label = parts.label(c.trials[0].settings.algorithm)
            entries.append(Entry.of(label, condition, c.trials, is_best=has_winner and c is best))
        if has_winner:
            winners.append(runs.Run(best.trials[0].outputs.results))
            under, chosen = (
                "".join(f" --{k}={v}" for k, v in p.items()) for p in (condition, best.point)
            )
            lines.append(
                f"Best by {best.criterion}{under and ' with' + under}, {best.loss:.4g}:{chosen}"
            )
            for name in axes.edges(searched or search.axes_of(ranking), best.point):
                lines.append(
                    f"Its {name} is at the edge of the search, so a better one may lie beyond."
                )
            lines.append(f"Its model: {winners[-1].folder / 'model.keras'}")
    return dataclasses.replace(plan.report(entries), best=winners, _closing=lines)
