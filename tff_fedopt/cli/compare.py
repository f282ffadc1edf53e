"""Run algorithms side by side, on the same cohorts and initial weights, and report.

Rerun the same command to resume. A flag of one algorithm applies to that one alone.
"""

from collections.abc import Sequence

from tff_fedopt.cli import flags, study
from tff_fedopt.experiment.settings.optimization import SERVER_PARTS
from tff_fedopt.support.options import Option, counting

_EIGHT = ",".join([*SERVER_PARTS, "fedprox", "scaffold", "fednova"])
_OWN = [
    Option("algorithms", str, _EIGHT, "As for train's --algorithm, with commas between."),
    Option(
        "tune", int, None, "First try this many pairs of rates for each, on one seed.", counting
    ),
    Option("ceiling", bool, False, "Also train on the pooled data, with no clients."),
]
OPTIONS = study.options(*_OWN, without=("algorithm", "centralised"))


def main(arguments: Sequence[str]) -> None:
    from tff_fedopt.studies import compare

    given = flags.parse_only_flags(OPTIONS, arguments)
    own, plan = flags.take(_OWN, given), study.Study.of(given, "compare")
    chosen = compare.settings_by_algorithm(
        plan.given, [name.strip() for name in own["algorithms"].split(",")]
    )
    if own["ceiling"]:
        chosen["centralised"] = compare.centralised(plan.given)
    tuning = []
    with plan.performer() as perform:
        for name, settings in chosen.items() if own["tune"] else ():
            candidates = compare.tune(settings, own["tune"], plan.seeds[0], plan.folder, perform)
            settings.update(candidates[0].point)
            tuning += [trial for candidate in candidates[1:] for trial in candidate.trials]
            print(f"{name}:", *(f"--{k}={v:.3g}" for k, v in candidates[0].point.items()))
        trials = compare.trials_of(chosen, plan.seeds, plan.folder)
        perform(trials)
    print(plan.report(trials, tuning))
