"""Make a table, figures and a page from finished runs: tff-fedopt report FOLDER...

Runs that differ only in their seeds are averaged.
"""

from collections.abc import Sequence
from pathlib import Path

from tff_fedopt.cli import flags
from tff_fedopt.errors import InputError
from tff_fedopt.support.options import Option, counting

TABLE_OPTIONS = [
    Option("metric", str, None, "By default accuracy, if there is one."),
    Option("target", float, None, "Also count rounds and bytes until validation reaches this."),
    Option("last_rounds", int, None, "Also average validation over this many.", counting),
]
_OUTPUT = Option("report_dir", str, "runs/report", "Where to write.")
OPTIONS = [_OUTPUT, *TABLE_OPTIONS]


def main(arguments: Sequence[str]) -> None:
    given, places = flags.parse(OPTIONS, arguments)
    if not places:
        raise InputError("Name the folders that hold the runs, as in: tff-fedopt report runs")
    folder = Path(flags.take([_OUTPUT], given)["report_dir"]).expanduser()
    options = flags.take(TABLE_OPTIONS, given)

    from tff_fedopt.studies import report, results

    runs = results.find([Path(place).expanduser() for place in places])
    print(report.write(results.grouped(runs), folder, **options))
    print(f"Report: {folder / 'report.html'}")
