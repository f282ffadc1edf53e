"""The user's own classes and functions in a model, which Keras needs to load a saved copy."""

import contextlib
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import keras

_OF_KERAS = ("keras", "tf_keras", "keras_hub")


@contextlib.contextmanager
def named(model: Any) -> Iterator[dict[str, Any]]:
    """Gives them by name. Lambdas have names meanwhile: saved as code, they lose their globals."""
    found = [part for part in _parts(model, set()) if _is_users(part)]
    lambdas = [part for part in found if part.__name__ == "<lambda>"]
    for number, function in enumerate(lambdas):
        function.__name__ = f"lambda_{number}"
    try:
        yield {
            n: part
            for part in found
            for n in (part.__name__, keras.saving.get_registered_name(part))
        }
    finally:
        for function in lambdas:
            function.__name__ = "<lambda>"


def text(objects: Mapping[str, Any]) -> str:
    """Changes with their code, and with the numbers and text that it reads from outside."""
    members = [
        vars(part).values() if inspect.isclass(part) else [part] for part in objects.values()
    ]
    functions = [member for group in members for member in group if inspect.isfunction(member)]
    return str([(_code(f.__code__), _outer_values(f)) for f in functions])


def _is_users(part: Any) -> bool:
    return str(part.__module__).partition(".")[0] not in _OF_KERAS


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    members: Any = ()
    if inspect.isfunction(value):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        members = value.values() if isinstance(value, Mapping) else value
    elif hasattr(type(value), "get_config") and hasattr(value, "__dict__"):
        yield type(value)
        members = vars(value).values()
    for member in list(members):
        yield from _parts(member, seen)


def _code(code: types.CodeType) -> Any:
    constants = [_code(c) if inspect.iscode(c) else c for c in code.co_consts]
    return (
        code.co_code,
        code.co_names,
        [sorted(c, key=str) if type(c) is frozenset else c for c in constants],
    )


def _outer_values(function: Any) -> Any:
    outer = inspect.getclosurevars(function)
    values = {**outer.globals, **outer.nonlocals}
    return sorted((name, v) for name, v in values.items() if isinstance(v, int | float | str))
