"""The part of dm-tree that the round loop uses. A bundle has this as `tree`: that one is C++."""

from collections.abc import Callable
from typing import Any

from jax import tree_util

flatten = tree_util.tree_leaves


def map_structure(function: Callable[..., Any], *structures: Any) -> Any:
    return tree_util.tree_map(function, *structures)


def unflatten_as(structure: Any, leaves: list[Any]) -> Any:
    return tree_util.tree_unflatten(tree_util.tree_structure(structure), leaves)


def flatten_with_path(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    def plain(key: Any) -> Any:
        return next(getattr(key, name) for name in ("key", "idx", "name") if hasattr(key, name))

    return [
        (tuple(map(plain, path)), leaf) for path, leaf in tree_util.tree_leaves_with_path(structure)
    ]
