"""Run algorithms side by side, on the same cohorts and initial weights, and report.

Rerun the same command to resume. A flag of one algorithm applies to that one alone.
"""

from collections.abc import Sequence

from tff_fedopt.commands.compare import OPTIONS, compare
from tff_fedopt.experiment.settings import flags


def main(arguments: Sequence[str]) -> None:
    print(compare(**flags.parse_only_flags(OPTIONS, arguments)))
