"""The parts that `--algorithm` joins with plus signs: built-in names, and users' functions."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.support import plugins


def split(algorithm: str) -> list[str]:
    """A path may have a plus sign in it."""
    return re.findall(r"(\w*|.+?:\w+|.+)\+", f"{algorithm}+")


def label(algorithm: str) -> str:
    return "+".join(part.rpartition(":")[2] for part in split(algorithm))


def own_rate(part: str) -> inspect.Parameter | None:
    """A user's function that takes a `learning_rate` makes a server optimizer."""
    if not plugins.is_own(part):
        return None
    function = plugins.function_named(part, "--algorithm")
    return inspect.signature(function).parameters.get("learning_rate")


def is_unweighted(part: str, given: Mapping[str, Any]) -> bool:
    """Whether a user's function makes an aggregator that takes no weights."""
    if not plugins.is_own(part) or own_rate(part):
        return False
    made = plugins.function_named(part, "--algorithm")(**arguments(part, given))
    import tensorflow_federated as tff

    return isinstance(made, tff.aggregators.UnweightedAggregationFactory)


def own_functions(settings: Mapping[str, Any]) -> list[str]:
    names = [*split(settings.get("algorithm", "")), settings.get("model", "")]
    return list(filter(plugins.is_own, names))


def arguments(part: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that settings such as `FUNCTION.radius` give to a user's function."""
    prefix = f"{label(part)}."
    return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}


def parameter(name: str, settings: Mapping[str, Any]) -> inspect.Parameter | None:
    """The one that the setting `FUNCTION.ARGUMENT` is for, if that function is in use."""
    function, _, argument = name.partition(".")
    for part in own_functions(settings):
        if label(part) == function:
            known = dict(inspect.signature(plugins.function_named(part, f"--{name}")).parameters)
            known.pop("learning_rate", None)  # which is --server_learning_rate
            if argument not in known:
                raise InputError(
                    f"--{name}: {function} takes {', '.join(known) or 'nothing else'}."
                )
            return known[argument]
    return None


def own_code(settings: Mapping[str, Any]) -> str | None:
    """The digest of the user's files that the algorithm and the model come from."""
    own = own_functions(settings)
    return plugins.digest(own) if own else None
