"""Picks the subcommand."""

import dataclasses
from collections.abc import Mapping, Sequence

from tff_fedopt.cli import compare, data, evaluate, export, report, sweep, train
from tff_fedopt.cli.startup import run_binary
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support.options import Option

COMMANDS = {
    command.__name__.rpartition(".")[2]: command
    for command in (train, evaluate, compare, sweep, report, data, export)
}


def main(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in flags.HELP:
        print("usage: tff-fedopt COMMAND [--help | FLAGS]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:10}{str(command.__doc__).splitlines()[0]}")
    elif name not in COMMANDS:
        raise InputError(f"The command must be one of {', '.join(COMMANDS)}, but is {name!r}.")
    elif flags.HELP.intersection(rest):
        command = COMMANDS[name]
        text = flags.help_text(_as_chosen(command.OPTIONS, rest))
        print(f"tff-fedopt {name}: {command.__doc__}\n{text}")
    else:
        COMMANDS[name].main(rest)


def _as_chosen(options: list[Option], arguments: Sequence[str]) -> list[Option]:
    """With the defaults of the chosen task and algorithm, and without other tasks' flags."""
    given, _ = flags.parse(options, [text for text in arguments if text not in flags.HELP])
    if "task" not in given:
        return options
    own = {name: given[name] for name in given.keys() & resolve.OPTIONS.keys() - {"workers"}}
    settings = resolve.resolve(resolve.applicable(own))
    chosen = [o for o in options if o.name in settings or not _needs_another_task(o, settings)]
    shared = [option for option in resolve.OPTIONS.values() if option.name in settings]
    return [
        dataclasses.replace(o, default=settings[o.name], needs=None if _is_of_task(o) else o.needs)
        if o in shared
        else o
        for o in chosen
    ]


def _is_of_task(option: Option) -> bool:
    return option.needs is not None and option.needs.name == "task"


def _needs_another_task(option: Option, settings: Mapping[str, object]) -> bool:
    while option.needs and option.needs.name not in settings:
        option = resolve.OPTIONS[option.needs.name]
    return _is_of_task(option)


def run() -> None:
    run_binary(main)
