"""Search over any flags of `train`, times seeds. Rerun the same command to resume.

Without --vary it tunes the two learning rates, by half decades, until no neighbour is better.
The winner has the lowest validation loss; or training loss, if the task validates on test data.
"""

from collections.abc import Sequence

from tff_fedopt.commands.sweep import OPTIONS, sweep
from tff_fedopt.experiment.settings import flags


def main(arguments: Sequence[str]) -> None:
    print(sweep(**flags.parse_only_flags(OPTIONS, arguments)))
