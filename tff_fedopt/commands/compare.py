"""Algorithms side by side."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from tff_fedopt.commands import inputs, study
from tff_fedopt.commands.keywords import StudySettings
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags, parts, resolve
from tff_fedopt.experiment.settings.optimization import SERVER_PARTS
from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, counting

if TYPE_CHECKING:
    from tff_fedopt.studies.report import Report

_EIGHT = ",".join([*SERVER_PARTS, "fedprox", "scaffold", "fednova"])
_OWN = [
    Option("algorithms", str, _EIGHT, "As for train's --algorithm, with commas between."),
    Option("tune", int, None, "First tune each row, by this many trials.", counting),
    Option("also_tune", str, "", "Settings to tune besides rates, epsilons, mu and alpha."),
    Option("tuning_seed", int, 1000, "Tuning has this seed, which is not reported.", checks.seed),
    Option("ceiling", bool, False, "Also train on the pooled data, with no clients."),
]
OPTIONS = study.options(
    Option("vary", list, None, "NAME=A,B,C: a setting to compare under. Repeat it."),
    *_OWN,
    without=("algorithm", "centralised"),
)


def compare(
    *,
    model: Any = None,
    clients: Any = None,
    validation: Any = None,
    test: Any = None,
    algorithms: Sequence[str] | str = _EIGHT,
    vary: Mapping[str, Any] | Sequence[str] | None = None,
    tune: int | None = None,
    also_tune: Sequence[str] | str = (),
    tuning_seed: int = 1000,
    ceiling: bool = False,
    **settings: Unpack[StudySettings],
) -> "Report":  # noqa: UP037 (help() evaluates it)
    """Runs algorithms on the same cohorts and initial weights, as `tff-fedopt compare` does.

    The result has a `table`, with a row for each algorithm and condition, and a `folder` with
    `table.tex`, the figures and `report.html`. The same call again resumes.

    Args:
      model: as for `train`.
      clients: likewise.
      validation: likewise.
      test: likewise.
      algorithms: each as for `algorithm`. Differences are from the first.
      vary: the conditions: for each setting, its values.
      tune: the number of trials by which each row's rates and epsilon are tuned first.
      also_tune: more settings to tune, such as `FUNCTION.ARGUMENT` for one of your own.
      tuning_seed: of those trials.
      ceiling: adds training on the pooled data.
      **settings: any other flag of the command, such as `seeds`.

    Example:
      >>> study = tff_fedopt.compare(task="digits", algorithms=["fedavg", "fedadam"], seeds=[0],
      ...                            total_rounds=2, workers=0)
      >>> list(study.table["algorithm"])
      ['fedavg', 'fedadam']
    """
    from tff_fedopt.studies import axes
    from tff_fedopt.studies import compare as cells

    own = dict(algorithms=algorithms, tune=tune, also_tune=also_tune, tuning_seed=tuning_seed)
    own = flags.take(_OWN, {**own, "ceiling": ceiling})
    conditions = axes.points(axes.read(vary))
    plan = study.Study.of(inputs.as_settings(settings, model, clients, validation, test), "compare")
    if "algorithm" in {*plan.given, *conditions[0]}:
        raise InputError("compare takes its algorithms from --algorithms.")
    names, also = (_listed(own[name]) for name in ("algorithms", "also_tune"))
    if len({parts.label(name) for name in names}) < len(names) or not names:
        raise InputError(f"Each algorithm needs a name of its own, but they are {names}.")
    found = cells.cells(plan.given, names, conditions, ceiling)
    if tune and tuning_seed in plan.seeds:
        raise InputError(f"Seed {tuning_seed} would be both tuned on and reported. Change one.")
    if also:
        _require_tunable(also, tune, [cell.start(also) for cell in found])
    tuning = cells.Tuning(tune, tuning_seed, also) if tune else None
    plans = [cells.plan(cell, tuning, plan.seeds, plan.folder) for cell in found]
    with plan.workers() as workers:
        entries = workers.run(plans, len(found) * ((tune or 0) + len(plan.seeds)))
    return plan.report(entries)


def _listed(text: Any) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _require_tunable(names: list[str], tune: int | None, starts: list[dict[str, Any]]) -> None:
    if not tune:
        raise InputError("--also_tune needs --tune, the number of trials.")
    for name in names:
        if name in resolve.PROBLEM:
            raise InputError(f"{name} is part of the problem, so it has no best. --vary takes it.")
        if not any(name in start for start in starts):
            raise InputError(
                f"--also_tune names {name}, which none of these algorithms is free in."
            )
