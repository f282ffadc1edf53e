"""Range checks for settings. NaN fails all of them."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from tff_fedopt.errors import InputError


def _require(holds: bool, name: str, requirement: str, value: Any) -> None:
    if not holds:
        raise InputError(f"{name} must be {requirement}, but is {value!r}.")


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def positive(**settings: Any) -> None:
    for name, value in settings.items():
        _require(_is_finite(value) and value > 0, name, "a positive number", value)


def not_negative(**settings: Any) -> None:
    for name, value in settings.items():
        _require(_is_finite(value) and value >= 0, name, "zero or a positive number", value)


def below_one(**settings: Any) -> None:
    for name, value in settings.items():
        _require(_is_finite(value) and 0 <= value < 1, name, "at least 0 and below 1", value)


def at_least(minimum: int, **settings: Any) -> None:
    for name, value in settings.items():
        holds = isinstance(value, numbers.Integral) and int(value) >= minimum
        _require(holds, name, f"a whole number, at least {minimum}", value)


def one_of(choices: Collection[Any], **settings: Any) -> None:
    for name, value in settings.items():
        _require(value in choices, name, f"one of {', '.join(map(str, choices))}", value)


def seed(**settings: Any) -> None:
    for name, value in settings.items():
        holds = isinstance(value, numbers.Integral) and 0 <= int(value) < 2**32
        _require(holds, name, "a whole number from 0 to 2**32 - 1", value)


def fraction(**settings: Any) -> None:
    for name, value in settings.items():
        _require(_is_finite(value) and 0 <= value <= 1, name, "between 0 and 1", value)


def whole_numbers(**settings: Any) -> None:
    for name, value in settings.items():
        holds = all(part.strip().isdecimal() for part in value.split(","))
        _require(holds, name, "whole numbers with commas between them", value)


def file_name(**settings: Any) -> None:
    for name, value in settings.items():
        holds = value not in ("", ".", "..") and not set(value) & set("/\\\0")
        _require(holds and len(value.encode()) <= 200, name, "a short name, not a path", value)


def percentage(**settings: Any) -> None:
    for name, value in settings.items():
        _require(_is_finite(value) and 0 <= value <= 100, name, "between 0 and 100", value)


def probability(**settings: Any) -> None:
    for name, value in settings.items():
        _require(_is_finite(value) and 0 < value < 1, name, "above 0 and below 1", value)
