"""What the papers' binaries share: labelled runs, each perhaps tuned, and one report of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tff_fedopt.cli.startup import run_binary
from tff_fedopt.commands import study
from tff_fedopt.experiment.settings import flags
from tff_fedopt.support.options import Option

Arms = Mapping[str, Mapping[str, Any]]
"""By label, the flags of `tff-fedopt train` that set a run apart."""
_OWN = [
    Option("expected_time", str, "unknown", "Printed at the start."),
    Option("client_rates", str, None, "Tune each run's client rate over these, on the first seed."),
]


def report(plan: study.Study, arms: Arms, client_rates: str | None = None) -> None:
    from tff_fedopt.studies import compare, search

    def arm(label: str) -> Any:
        given = {**plan.given, **arms[label]}
        if client_rates:
            points = [{"client_learning_rate": float(rate)} for rate in client_rates.split(",")]
            ranking = yield from search.judged(
                given, points, seeds=plan.seeds[:1], folder=plan.folder
            )
            given |= ranking[0].point
            print(f"{label}: client rate {given['client_learning_rate']}")
        return (
            yield from compare.plan(compare.Cell(label, {}, given), None, plan.seeds, plan.folder)
        )

    with plan.workers() as workers:
        entries = workers.run(list(map(arm, arms)))
    print(plan.report(entries))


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
