"""Philox-4x32-10 (Salmon et al., 2011), which makes TensorFlow's stateless random numbers."""

from typing import Any

import numpy as np

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
_BITS, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)


def mixed(a: Any, b: Any, c: Any, d: Any, key_0: Any, key_1: Any) -> tuple[Any, ...]:
    """Four words of 32 bits from a counter and a key, all held as uint64, in JAX or Numba."""
    for _ in range(10):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a = second >> _BITS ^ b ^ key_0
        b = second & _LOW
        c = first >> _BITS ^ d ^ key_1
        d = first & _LOW
        key_0, key_1 = key_0 + _KEY_STEPS[0] & _LOW, key_1 + _KEY_STEPS[1] & _LOW
    return a, b, c, d
