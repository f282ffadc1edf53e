"""Prints tff_fedopt/commands/keywords.py, from the options."""

from collections.abc import Iterable

from tff_fedopt.commands import study
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support.options import Option

HEADER = '''"""Each flag as a keyword, for editors and type checkers. Made by `make reference`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict
'''
_TYPES = {"seeds": "Sequence[int] | str", "label": "Mapping[str, str]", "scaffold_option": "int"}


def _type(option: Option) -> str:
    name, kind = option.name, option.kind
    if name in _TYPES:
        return _TYPES[name]
    if isinstance(kind, tuple):
        choices = "Literal[{}]".format(", ".join(f'"{choice}"' for choice in kind))
        return choices if len(name + choices) < 80 else "str"
    if name.endswith(("_path", "_dir")) or name == "initial_weights":
        return "str | Path"
    return (
        "Sequence[str | int] | str" if name.endswith(("_columns", "_boundaries")) else kind.__name__
    )


def _class(heading: str, options: Iterable[Option]) -> str:
    fields = [f"    {o.name}: {_type(o)}{' | None' * (o.default is None)}\n" for o in options]
    return f"\n\nclass {heading}:\n{''.join(fields)}"


def text() -> str:
    options = [option for option in resolve.OPTIONS.values() if option.name != "model"]
    of_one = [option for option in options if option.name in study.OF_ONE_RUN]
    return (
        HEADER
        + _class("_Settings(TypedDict, total=False)", (o for o in options if o not in of_one))
        + _class("RunSettings(_Settings, total=False)", of_one)
        + _class("StudySettings(_Settings, total=False)", study.OWN_OPTIONS + study.REPORT_OPTIONS)
    )


if __name__ == "__main__":
    print(text(), end="")
