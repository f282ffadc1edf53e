"""Many small arrays as one of 32-bit words: each transfer costs more than a small kernel."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

type Recipe = tuple[tuple[tuple[int, ...], np.dtype] | None, ...]
"""For each argument, its shape and dtype if it travels among the words."""


def fits(dtype: np.dtype) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize in (4, 8)


def packed(arguments: Sequence[Any]) -> tuple[Recipe, list[Any]]:
    """The words of those that are on the host and fit, followed by the others."""
    recipe: list[Any] = []
    parts, others = [], []
    for argument in arguments:
        if isinstance(argument, (np.ndarray, np.generic)) and fits(argument.dtype):
            recipe.append((argument.shape, argument.dtype))
            parts.append(argument.tobytes())
        else:
            recipe.append(None)
            others.append(argument)
    return tuple(recipe), [np.frombuffer(b"".join(parts), np.uint32), *others]


def unpacking(function: Callable[..., Any], recipe: Recipe) -> Callable[..., Any]:
    """`function`, taking what `packed` gives."""

    def program(words: Any, *others: Any) -> Any:
        arguments, remaining, start = [], iter(others), 0
        for entry in recipe:
            if entry is None:
                arguments.append(next(remaining))
                continue
            shape, dtype = entry
            shape = (*shape, 2) if dtype.itemsize == 8 else shape
            own = words[start : (start := start + math.prod(shape))]
            arguments.append(lax.bitcast_convert_type(own.reshape(shape), dtype))
        return function(*arguments)

    return program


def words_of(*scalars: Any) -> list[Any]:
    """On the device."""
    return [jnp.concatenate([lax.bitcast_convert_type(s, jnp.uint32).ravel() for s in scalars])]


def scalars_of(words: np.ndarray, dtypes: Sequence[np.dtype]) -> list[np.generic]:
    """On the host."""
    starts = itertools.accumulate((dtype.itemsize for dtype in dtypes), initial=0)
    return [
        np.frombuffer(words, dtype, 1, at)[0] for dtype, at in zip(dtypes, starts, strict=False)
    ]
