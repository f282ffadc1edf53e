"""A loop that each client ends in its own time, for a chunk of clients at once.

JAX would run every client until the last has ended, and copy all state at each step to undo it
for the others. Here the body guards its own results, and the loop narrows as clients end.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from tff_fedopt.support.internals import of_jax

type State = list[Any]
_SHARES = 0.6, 0.3
"""Of the chunk, after each narrowing. Each compiles the body once more."""
_NARROWS_FROM = 8


def guarded_while(
    keep_going: Callable[[State], Any],
    step: Callable[[Any, State], State],
    state: State,
    *,
    narrows: bool,
) -> State:
    """`step(active, state)` must give `state` back unless `active`.

    Any order of clients is right; longest first is fastest.
    """
    condition, body = jax.make_jaxpr(keep_going)(state), jax.make_jaxpr(step)(True, state)
    split = len(condition.consts)

    def is_active(constants: State, state: State) -> Any:
        return of_jax.eval_jaxpr(condition, constants[:split], *state)[0]

    def advance(constants: State, active: Any, state: State) -> State:
        return of_jax.eval_jaxpr(body, constants[split:], active, *state)

    @jax.custom_batching.custom_vmap
    def loop(constants: State, state: State) -> State:
        return lax.while_loop(
            lambda now: is_active(constants, now), lambda now: advance(constants, True, now), state
        )

    @loop.def_vmap
    def together(size: int, batched: Sequence[Any], constants: State, state: State) -> Any:
        axes = [0 if is_batched else None for is_batched in batched[0]]
        state = [
            x if is_batched else jnp.broadcast_to(x, (size, *x.shape))
            for x, is_batched in zip(state, batched[1], strict=True)
        ]

        def run(state: State, width: int, spared: int) -> State:
            """Runs the first `width` clients, until none after the first `spared` is active."""
            own = [
                x if axis is None else x[:width] for x, axis in zip(constants, axes, strict=True)
            ]

            def flagged(now: State) -> tuple[Any, State]:
                return jax.vmap(is_active, (axes, 0), axis_size=width)(own, now), now

            return lax.while_loop(
                lambda carry: carry[0][spared:].any(),
                lambda carry: flagged(jax.vmap(advance, (axes, 0, 0))(own, *carry)),
                flagged(state),
            )[1]

        shares = _SHARES if narrows and size >= _NARROWS_FROM else ()
        widths, ended = [size, *(math.ceil(size * share) for share in shares)], []
        for width, spared in zip(widths, [*widths[1:], 0], strict=True):
            state = run(state, width, spared)
            ended.append([x[spared:] for x in state])
            state = [x[:spared] for x in state]
        return [jnp.concatenate(parts[::-1]) for parts in zip(*ended, strict=True)], [True] * len(
            state
        )

    return loop([*condition.consts, *body.consts], list(map(jnp.asarray, state)))
