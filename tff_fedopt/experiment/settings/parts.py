"""The parts that `--algorithm` joins with plus signs: built-in names, and users' functions."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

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


def own_code(settings: Mapping[str, Any]) -> str | None:
    """The digest of the user's files that the algorithm and the model come from."""
    names = [*split(settings["algorithm"]), settings.get("model", "")]
    own = list(filter(plugins.is_own, names))
    return plugins.digest(own) if own else None
