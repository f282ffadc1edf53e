"""Train one algorithm on one task. Rerun the same command to resume.

With --task, and perhaps --algorithm, this help shows their own defaults.
"""

from collections.abc import Sequence

from tff_fedopt.commands import train
from tff_fedopt.experiment.settings import flags, resolve

OPTIONS = list(resolve.OPTIONS.values())


def main(arguments: Sequence[str]) -> None:
    print(train.from_flags(flags.parse_only_flags(OPTIONS, arguments)))
