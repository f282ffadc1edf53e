"""Resizing, warping and tiling images. Each op takes the node's attributes, then its inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tff_fedopt.backends.xla.lowering.static import listed
from tff_fedopt.backends.xla.lowering.window_ops import pullback


def _resize(attrs: Any, x: Any, size: list[int], *, smooth: bool) -> Any:
    aligned, centred = attrs["align_corners"].b, attrs["half_pixel_centers"].b
    for axis, length in enumerate(size, start=1):
        last = x.shape[axis] - 1
        scale = last / (length - 1) if aligned and length > 1 else x.shape[axis] / length
        at = (np.arange(length, dtype=np.float32) + 0.5 * centred) * np.float32(scale)
        at += -0.5 * centred if smooth else 0.5 * aligned
        low, high = (np.clip(f(at), 0, last).astype(np.int32) for f in (np.floor, np.ceil))
        below = jnp.take(x, low, axis)
        if smooth:
            share = (at - np.floor(at)).reshape(-1, *[1] * (x.ndim - 1 - axis))
            below = below.astype(jnp.float32)
            below += (jnp.take(x, high, axis) - below) * share
        x = below
    return x


def _resize_gradient(attrs: Any, dy: Any, size: Any, *, smooth: bool) -> Any:
    zeros = jnp.zeros((dy.shape[0], *size, dy.shape[3]), dy.dtype)
    return pullback(lambda x: _resize(attrs, x, dy.shape[1:3], smooth=smooth), zeros, dy)


def _brought_inside(at: Any, length: int, mode: bytes) -> Any:
    if mode == b"CONSTANT":
        return at
    if mode == b"REFLECT":
        at = at % (2 * length)
        at = jnp.where(at >= length, 2 * length - 1 - at, at)
    if mode == b"WRAP":  # TensorFlow counts turns of `length - 1`, and moves by `length` for each
        turns = jnp.trunc(jnp.abs(at) / max(length - 1, 1))
        at += length * jnp.where(at < 0, turns + 1, jnp.where(at > length - 1, -turns, 0))
    return jnp.clip(at, 0, length - 1)


def _warp(attrs: Any, images: Any, transforms: Any, size: Any, fill: Any) -> Any:
    height, width = images.shape[1:3]
    row, column = np.indices(listed(size), np.float32)

    def warp_one(image: Any, t: Any) -> Any:
        def read(y: Any, x: Any) -> Any:
            inside = (y >= 0) & (y < height) & (x >= 0) & (x < width) & (depth != 0)
            pixels = image.at[y.astype(jnp.int32), x.astype(jnp.int32)].get(mode="clip")
            return jnp.where(inside[..., None], pixels, jnp.asarray(fill, image.dtype))

        depth, mode = t[6] * column + t[7] * row + 1, attrs["fill_mode"].s
        x = _brought_inside((t[0] * column + t[1] * row + t[2]) / depth, width, mode)
        y = _brought_inside((t[3] * column + t[4] * row + t[5]) / depth, height, mode)
        if attrs["interpolation"].s == b"NEAREST":
            return read(lax.round(y), lax.round(x))
        top, left = jnp.floor(y), jnp.floor(x)
        down, right = (jnp.nan_to_num(share)[..., None] for share in (y - top, x - left))
        above, below = (
            (1 - right) * read(r, left) + right * read(r, left + 1) for r in (top, top + 1)
        )
        return (1 - down) * above + down * below

    return jax.vmap(warp_one)(images, jnp.broadcast_to(transforms, (images.shape[0], 8)))


def _contrast(_: Any, x: Any, factor: Any) -> Any:
    mean = jnp.mean(x, (-3, -2), keepdims=True)
    return (x - mean) * factor + mean


def _transposed_rows(x: Any, outer: Any, inner: Any) -> Any:
    """Rows that were `outer` groups of `inner`, as `inner` groups of `outer`.

    A reshape could not do it: with the batch as the inner axis, padding would lie between rows.
    """
    place = jnp.arange(x.shape[0])
    return jnp.take(
        x, place % jnp.asarray(outer) * jnp.asarray(inner) + place // jnp.asarray(outer), 0
    )


def _space_to_batch(_: Any, x: Any, block: Any, pads: Any) -> Any:
    block, rank = listed(block), len(block)
    x = jnp.pad(x, [(0, 0), *listed(pads), *[(0, 0)] * (x.ndim - 1 - rank)])
    count, rest = x.shape[0], x.shape[1 + rank :]
    grid = [length // step for length, step in zip(x.shape[1:], block, strict=False)]
    x = x.reshape(count, *np.ravel([grid, block], order="F"), *rest)
    x = jnp.moveaxis(x, range(2, 2 * rank + 1, 2), range(1, rank + 1))
    return _transposed_rows(x.reshape(-1, *grid, *rest), count, math.prod(block))


def _batch_to_space(_: Any, x: Any, block: Any, crops: Any) -> Any:
    block, rank = listed(block), len(block)
    count, grid, rest = x.shape[0] // math.prod(block), x.shape[1 : 1 + rank], x.shape[1 + rank :]
    x = _transposed_rows(x, math.prod(block), count).reshape(count, *block, *grid, *rest)
    x = jnp.moveaxis(x, range(1, rank + 1), range(2, 2 * rank + 1, 2))
    x = x.reshape(count, *np.multiply(grid, block), *rest)
    return x[:, *(slice(first, -last or None) for first, last in listed(crops))]


_gradient = functools.partial(_resize_gradient, smooth=True)
OPS: dict[str, Callable[..., Any]] = {
    "ResizeBilinear": lambda attrs, x, size: _resize(attrs, x, listed(size), smooth=True),
    "ResizeBilinearGrad": lambda attrs, dy, x: _gradient(attrs, dy, x.shape[1:3]),
    "ResizeNearestNeighbor": lambda attrs, x, size: _resize(attrs, x, listed(size), smooth=False),
    "ResizeNearestNeighborGrad": lambda attrs, dy, size: _gradient(
        attrs, dy, listed(size), smooth=False
    ),
    "ImageProjectiveTransformV3": _warp,
    "AdjustContrastv2": _contrast,
    "SpaceToBatchND": _space_to_batch,
    "BatchToSpaceND": _batch_to_space,
}
