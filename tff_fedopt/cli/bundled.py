"""Train the exported experiment. Rerun the same command to resume."""

from collections.abc import Sequence
from pathlib import Path

from tff_fedopt.bundle.main import Bundle
from tff_fedopt.cli.startup import run_binary
from tff_fedopt.commands import train
from tff_fedopt.experiment.rates import RATES
from tff_fedopt.experiment.settings import flags, resolve, training

OPTIONS = [resolve.OPTIONS[name] for name in RATES]
OPTIONS += [option for option in training.RUN_OPTIONS if option.name not in ("backend", "threads")]


def run(folder: Path) -> None:
    def main(arguments: Sequence[str]) -> None:
        if flags.HELP.intersection(arguments):
            print(
                f"{__doc__} Unless given, each flag is as exported.\n\n{flags.help_text(OPTIONS)}"
            )
            return
        changes, bundle = flags.parse_only_flags(OPTIONS, arguments), Bundle(folder)
        for name, value in changes.items():
            resolve.OPTIONS[name].validate(value)
        print(train.announced_run(bundle.settings(changes), bundle.experiment))

    run_binary(main)
