"""Train one algorithm on one task. Rerun the same command to resume.

The task has tuned settings for each algorithm, which replace the defaults in brackets.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.cli import flags
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support.installation import import_tff
from tff_fedopt.support.options import Settings

OPTIONS = list(resolve.OPTIONS.values())


def main(arguments: Sequence[str]) -> None:
    train(flags.parse_only_flags(OPTIONS, arguments))


def train(given: Mapping[str, Any], renamed: Callable[[str], str] = str) -> None:
    def prepare(settings: Settings) -> Any:
        import_tff()
        from tff_fedopt.experiment.assembly import experiment

        return experiment.prepare(settings)

    run_and_report(resolve.resolve(given), prepare, renamed)


def run_and_report(
    settings: Settings, prepare: Callable[[Settings], Any], renamed: Callable[[str], str] = str
) -> None:
    from tff_fedopt.experiment import run
    from tff_fedopt.experiment.outputs import Outputs

    def announced(resumed: Settings) -> run.Experiment:
        experiment = prepare(resumed)
        facts = experiment.facts()
        print("Data: {data}.\nBackend: {backend} ({device}).".format_map(facts), file=sys.stderr)
        if "privacy" in facts:
            line = (
                "Privacy: epsilon {epsilon:.3g}, delta {delta:.2g}, {rounds} rounds. {assumption}"
            )
            print(line.format_map(facts["privacy"]), file=sys.stderr)
        return experiment

    outputs = Outputs(Path(settings.root_output_dir), settings.experiment_name, renamed)
    summary = run.run(settings, outputs, announced)
    print(f"{summary['rounds']} rounds, {summary['seconds_per_round']:.3g} s each.")
    if summary["keeps_best"]:
        print(f"Kept the model of round {summary['model_round']}, for its validation loss.")
    test, baseline = (
        {name: math.nan if value is None else value for name, value in metrics.items()}
        for metrics in (summary["test"], summary.get("baseline", {}))
    )
    for name in (name for name in test if f"{name}_median" in test or name in baseline):
        asides = [f"ignoring the inputs {baseline[name]:.4g}"] if name in baseline else []
        if f"{name}_median" in test:
            median, worst = (test[f"{name}_{kind}"] for kind in ("median", "worst_tenth"))
            asides.append(f"median client {median:.4g}, worst tenth {worst:.4g}")
        print(f"Test {name}: {test[name]:.4g} ({'; '.join(asides)})")
    if summary["non_finite_clients"] or summary["rolled_back"]:
        print(
            "Left out {non_finite_clients} client updates that were not finite, and rolled back "
            "{rolled_back} rounds.".format_map(summary)
        )
    print(f"Results: {outputs.results}")
