"""Make a table, figures and a page from finished runs: tff-fedopt report FOLDER...

Runs that differ only in their seeds are averaged.
"""

from collections.abc import Sequence
from pathlib import Path

from tff_fedopt.commands import study
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags
from tff_fedopt.support.options import Option

_OWN = [
    Option("report_dir", str, "runs/report", "Where to write."),
    Option("all_trials", bool, False, "Give a study's tuning and earlier trials rows too."),
]
OPTIONS = [*_OWN, *study.REPORT_OPTIONS]


def main(arguments: Sequence[str]) -> None:
    given, places = flags.parse(OPTIONS, arguments)
    if not places:
        raise InputError("Name the folders that hold the runs, as in: tff-fedopt report runs")
    own, options = flags.take(_OWN, given), study.take_report_options(given)

    from tff_fedopt.studies import report, results

    folders = [Path(place).expanduser() for place in places]
    rows, left_out = results.find(folders, all_trials=own["all_trials"])
    remark = (
        f"{left_out} trials of tuning, or of earlier commands, have rows only with --all_trials."
    )
    folder = Path(own["report_dir"]).expanduser()
    print(report.write(rows, folder, remark=remark * bool(left_out), **options))
