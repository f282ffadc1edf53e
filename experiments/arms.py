"""What the papers' binaries share: labelled runs, each perhaps tuned, and one report of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tff_fedopt.cli import flags, study
from tff_fedopt.cli.startup import run_binary
from tff_fedopt.support.options import Option

Arms = Mapping[str, Mapping[str, Any]]
"""By label, the flags of `tff-fedopt train` that set a run apart."""
_OWN = [
    Option("expected_time", str, "unknown", "Printed at the start."),
    Option("client_rates", str, None, "Tune each run's client rate over these, on the first seed."),
]


def report(plan: study.Study, arms: Arms, client_rates: str | None = None) -> None:
    from tff_fedopt.studies import compare, sweep

    chosen = {label: {**plan.given, **settings} for label, settings in arms.items()}
    with plan.performer() as perform:
        for label, settings in chosen.items() if client_rates else ():
            points = [
                {"client_learning_rate": float(rate)} for rate in str(client_rates).split(",")
            ]
            best = sweep.sweep(settings, points, plan.seeds[:1], plan.folder, perform)[0]
            settings.update(best.point)
            print(f"{label}: client rate {settings['client_learning_rate']}")
        trials = {
            label: compare.trials_of({label: s}, plan.seeds, plan.folder)
            for label, s in chosen.items()
        }
        perform([trial for group in trials.values() for trial in group])
    print(plan.labelled_report(trials))


def main(doc: str, name: str, body: Callable[..., None], *own: Option) -> None:
    """Calls `body(plan, client_rates, **own options)`. Any flag of `train` can be given too."""
    options = study.options(*_OWN, *own)

    def parse_and_run(arguments: Sequence[str]) -> None:
        if not arguments or flags.HELP.intersection(arguments):
            print(f"{doc}\nGive --flagfile=experiments/flags/{name}.reduced.flags, or .full.flags.")
            return
        given = flags.parse_only_flags(options, arguments)
        taken = flags.take([*_OWN, *own], given)
        print(f"Expected time: {taken.pop('expected_time')}.")
        body(study.Study.of(given, name), **taken)

    run_binary(parse_and_run)
