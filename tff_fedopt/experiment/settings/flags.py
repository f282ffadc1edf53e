"""Options as absl flags."""

import ast
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from absl import flags

from tff_fedopt.errors import InputError
from tff_fedopt.support.options import Option

HELP = {"-h", "--help", "--helpfull", "--helpshort"}
_DEFINE: dict[type, Any] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
    str: flags.DEFINE_string,
    list: flags.DEFINE_multi_string,
}


def parse(options: Iterable[Option], arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, also through --flagfile, and the other arguments."""
    values = flags.FlagValues()
    for option in options:
        if isinstance(option.kind, tuple):
            flags.DEFINE_enum(
                option.name, None, option.kind, option.help, values, case_sensitive=False
            )
        else:
            _DEFINE[option.kind](option.name, None, option.help, flag_values=values)
    try:
        arguments = values.read_flags_from_files(arguments)
        own = re.findall(r"^--(\w+\.\w+)", "\n".join(arguments), re.M) if "task" in values else []
        for name in set(own):  # an argument of a user's function
            flags.DEFINE_string(name, None, "", flag_values=values)
        _, *rest = values(["tff-fedopt", *arguments])
    except flags.Error as error:
        raise InputError(str(error)) from None
    given = {name: values[name].value for name in values if values[name].present}
    return given | {name: _literal(str(given[name])) for name in given.keys() & set(own)}, rest


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def as_file(given: Mapping[str, Any]) -> str:
    """What `--flagfile` reads back. A value of several lines can only be a comment there."""
    lines = [f"--{name}={repr(v) if '.' in name else v}" for name, v in given.items()]
    return "".join(f"{line}\n" if line.isprintable() else f"# {line!r}\n" for line in lines)


def parse_only_flags(options: Iterable[Option], arguments: Sequence[str]) -> dict[str, Any]:
    given, rest = parse(options, arguments)
    if rest:
        raise InputError(f"Unexpected argument {rest[0]!r}; a flag is written --name=value.")
    return given


def take(options: Iterable[Option], given: dict[str, Any]) -> dict[str, Any]:
    """Removes a command's own options from `given`, checked and with their defaults."""
    return {option.name: option.read(given.pop(option.name, option.default)) for option in options}


def help_text(options: Iterable[Option]) -> str:
    """The flags, those that need a selection grouped under it."""
    groups: dict[str, list[str]] = {}
    for option in options:
        kind = (
            "|".join(option.kind)
            if isinstance(option.kind, tuple)
            else option.kind.__name__.upper()
        )
        usage = f"--[no]{option.name}" if option.kind is bool else f"--{option.name}={kind}"
        text = option.help if option.default is None else f"{option.help} [{option.default}]"
        heading = f"With {option.needs}:" if option.needs else "Flags, also from --flagfile=FILE:"
        wrapped = textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        groups.setdefault(heading, []).append(f"  {usage}\n{wrapped}")
    return "\n\n".join("\n".join([heading, *entries]) for heading, entries in groups.items())
