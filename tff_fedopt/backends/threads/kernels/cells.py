"""One step of one sequence in an LSTM, a GRU or a simple recurrent layer, and its gradient.

`driven` is the input's product, and `inner` the state's, with a row for each gate.
"""

from typing import Any

from tff_fedopt.backends.threads.kernels.lanes import load, store, tanh, where_positive
from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals.numba_helpers import borrowing

SAVED = 5  # vectors that a step leaves for its gradient
GRU, LSTM = 3, 4  # their gates; a simple layer has one


@borrowing
def _sigmoid(x: Any) -> Any:
    return 0.5 * tanh(0.5 * x) + 0.5


@borrowing
def _activated(x: Any, is_relu: bool) -> Any:
    return where_positive(x, x) if is_relu else tanh(x)


@borrowing
def _slope(activated: Any, is_relu: bool) -> Any:
    return where_positive(activated, 1) if is_relu else 1 - activated * activated


@borrowing
def _lstm(state: Any, saved: Any, driven: Any, inner: Any, is_relu: bool) -> None:
    for u in range(0, state.shape[1], LANES):
        i = _sigmoid(load(driven, (0, u)) + load(inner, (0, u)))
        f = _sigmoid(load(driven, (1, u)) + load(inner, (1, u)))
        g = _activated(load(driven, (2, u)) + load(inner, (2, u)), is_relu)
        o = _sigmoid(load(driven, (3, u)) + load(inner, (3, u)))
        old = load(state, (1, u))
        store(state, (1, u), f * old + i * g)
        store(state, (0, u), o * _activated(f * old + i * g, is_relu))
        for index, vector in enumerate((i, f, g, o, old)):
            store(saved, (index, u), vector)


@borrowing
def _lstm_back(by_state: Any, by_gates: Any, saved: Any, is_relu: bool) -> None:
    for u in range(0, by_state.shape[1], LANES):
        i, f, g = load(saved, (0, u)), load(saved, (1, u)), load(saved, (2, u))
        o, old, by_h = load(saved, (3, u)), load(saved, (4, u)), load(by_state, (0, u))
        squashed = _activated(f * old + i * g, is_relu)
        by_c = load(by_state, (1, u)) + by_h * o * _slope(squashed, is_relu)
        store(by_gates, (0, u), by_c * g * i * (1 - i))
        store(by_gates, (1, u), by_c * old * f * (1 - f))
        store(by_gates, (2, u), by_c * i * _slope(g, is_relu))
        store(by_gates, (3, u), by_h * squashed * o * (1 - o))
        store(by_state, (0, u), 0 * by_h)
        store(by_state, (1, u), by_c * f)


@borrowing
def _gru(state: Any, saved: Any, driven: Any, inner: Any, is_relu: bool) -> None:
    for u in range(0, state.shape[1], LANES):
        z = _sigmoid(load(driven, (0, u)) + load(inner, (0, u)))
        r = _sigmoid(load(driven, (1, u)) + load(inner, (1, u)))
        recalled, old = load(inner, (2, u)), load(state, (0, u))
        new = _activated(load(driven, (2, u)) + r * recalled, is_relu)
        store(state, (0, u), z * old + (1 - z) * new)
        for index, vector in enumerate((z, r, new, recalled, old)):
            store(saved, (index, u), vector)


@borrowing
def _gru_back(by_state: Any, by_driven: Any, by_inner: Any, saved: Any, is_relu: bool) -> None:
    for u in range(0, by_state.shape[1], LANES):
        z, r, new = load(saved, (0, u)), load(saved, (1, u)), load(saved, (2, u))
        recalled, old, by_h = load(saved, (3, u)), load(saved, (4, u)), load(by_state, (0, u))
        by_new = by_h * (1 - z) * _slope(new, is_relu)
        by_gates = by_h * (old - new) * z * (1 - z), by_new * recalled * r * (1 - r), by_new
        for index, vector in enumerate(by_gates):
            store(by_driven, (index, u), vector)
            store(by_inner, (index, u), vector * r if index == 2 else vector)
        store(by_state, (0, u), by_h * z)


@borrowing
def _simple(state: Any, saved: Any, driven: Any, inner: Any, is_relu: bool) -> None:
    for u in range(0, state.shape[1], LANES):
        new = _activated(load(driven, (0, u)) + load(inner, (0, u)), is_relu)
        store(state, (0, u), new)
        store(saved, (0, u), new)


@borrowing
def _simple_back(by_state: Any, by_driven: Any, saved: Any, is_relu: bool) -> None:
    for u in range(0, by_state.shape[1], LANES):
        new, by_h = load(saved, (0, u)), load(by_state, (0, u))
        store(by_driven, (0, u), by_h * _slope(new, is_relu))
        store(by_state, (0, u), 0 * by_h)


@borrowing
def step(state: Any, saved: Any, driven: Any, inner: Any, is_relu: bool) -> None:
    if len(driven) == LSTM:
        _lstm(state, saved, driven, inner, is_relu)
    elif len(driven) == GRU:
        _gru(state, saved, driven, inner, is_relu)
    else:
        _simple(state, saved, driven, inner, is_relu)


@borrowing
def step_back(by_state: Any, by_driven: Any, by_inner: Any, saved: Any, is_relu: bool) -> None:
    """Only a GRU has a `by_inner` apart from `by_driven`."""
    if len(by_driven) == LSTM:
        _lstm_back(by_state, by_driven, saved, is_relu)
    elif len(by_driven) == GRU:
        _gru_back(by_state, by_driven, by_inner, saved, is_relu)
    else:
        _simple_back(by_state, by_driven, saved, is_relu)
