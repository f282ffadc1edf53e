"""TensorFlow's stateless random numbers, bit for bit, so that both backends drop the same units."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tff_fedopt.errors import LoweringError
from tff_fedopt.graphs import philox

_SCRAMBLER = 0x3EC8F720, 0x02461E29  # the key with which TensorFlow mixes a seed


def _halves(number: Any) -> list[Any]:
    wide = jnp.asarray(number).astype(jnp.uint64)
    return [wide.astype(jnp.uint32), (wide >> 32).astype(jnp.uint32)]


def _joined(low: Any, high: Any) -> Any:
    return low.astype(jnp.uint64) | high.astype(jnp.uint64) << 32


def _philox(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    wide = [jnp.asarray(word, jnp.uint32).astype(jnp.uint64) for word in (*counter, *key)]
    return [word.astype(jnp.uint32) for word in philox.mixed(*wide)]


def key_and_counter(seed: Any) -> tuple[Any, Any]:
    seed = jnp.asarray(seed).astype(jnp.int64)
    mixed = _philox([*_halves(seed[0]), *_halves(seed[1])], _SCRAMBLER)
    return _joined(*mixed[:2])[None], jnp.stack([jnp.uint64(0), _joined(*mixed[2:])])


def _draw(shape: Sequence[Any], key: Any, counter: Any, per_block: int, convert: Any) -> Any:
    """`convert` makes `per_block` values from each block of four words."""
    whole = bool(shape) and isinstance(shape[-1], int) and shape[-1] % per_block == 0
    grid = (*shape[:-1], shape[-1] // per_block) if whole else tuple(shape)
    index = jnp.zeros(grid, jnp.uint64)
    for axis in range(len(grid)):
        stride = jnp.asarray(math.prod(grid[axis + 1 :])).astype(jnp.uint64)
        index += lax.broadcasted_iota(jnp.uint64, grid, axis) * stride
    block = counter[0] + (index if whole else index // per_block)
    values = convert(_philox([*_halves(block), *_halves(counter[1])], _halves(key[0])))
    if whole:
        return jnp.stack(values, -1).reshape(shape)
    return lax.select_n((index % per_block).astype(jnp.int32), *values)


def _unit_float(word: Any) -> Any:
    return lax.bitcast_convert_type(word & 0x7FFFFF | np.uint32(127 << 23), jnp.float32) - 1


def _require_32_bits(dtype: Any) -> None:
    if np.dtype(dtype).itemsize != 4:
        raise LoweringError(f"It draws {np.dtype(dtype)} numbers.")


def uniform(shape: Sequence[Any], key: Any, counter: Any, dtype: Any) -> Any:
    _require_32_bits(dtype)
    return _draw(shape, key, counter, 4, lambda words: list(map(_unit_float, words)))


def normal(shape: Sequence[Any], key: Any, counter: Any, dtype: Any) -> Any:
    def box_muller(words: list[Any]) -> list[Any]:
        values = []
        for first, second in (words[:2], words[2:]):
            radius = jnp.sqrt(-2 * jnp.log(jnp.maximum(_unit_float(first), 1e-7)))
            angle = 2 * np.float32(np.pi) * _unit_float(second)
            values += [radius * jnp.sin(angle), radius * jnp.cos(angle)]
        return values

    _require_32_bits(dtype)
    return _draw(shape, key, counter, 4, box_muller)


def integers(shape: Sequence[Any], key: Any, counter: Any, low: Any, high: Any) -> Any:
    if low.dtype.itemsize == 4:
        bits = _draw(shape, key, counter, 4, list)
    else:
        bits = _draw(shape, key, counter, 2, lambda w: [_joined(*w[:2]), _joined(*w[2:])])
    return low + (bits % (high - low).astype(bits.dtype)).astype(low.dtype)
