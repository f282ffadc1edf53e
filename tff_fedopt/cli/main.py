"""Picks the subcommand."""

from collections.abc import Sequence

from tff_fedopt.cli import compare, data, export, flags, report, sweep, train
from tff_fedopt.cli.startup import run_binary
from tff_fedopt.errors import InputError

COMMANDS = {
    command.__name__.rpartition(".")[2]: command
    for command in (train, compare, sweep, report, data, export)
}


def main(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in flags.HELP:
        print("usage: tff-fedopt COMMAND [--help | FLAGS]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:9}{str(command.__doc__).splitlines()[0]}")
    elif name not in COMMANDS:
        raise InputError(f"The command must be one of {', '.join(COMMANDS)}, but is {name!r}.")
    elif flags.HELP.intersection(rest):
        command = COMMANDS[name]
        print(f"tff-fedopt {name}: {command.__doc__}\n{flags.help_text(command.OPTIONS)}")
    else:
        COMMANDS[name].main(rest)


def run() -> None:
    run_binary(main)
