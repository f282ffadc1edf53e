"""Runs a function whose shapes depend on its data on arrays of fixed shape, with the same result.

The function is traced with a symbol for each such length. It is then evaluated with each symbol
at its upper bound, so that an axis is a valid prefix followed by padding, and every primitive
that looks along such an axis is shown a neutral value there. So a short last batch is exact for
any model, loss and metric, BatchNorm included, and none of them needs to know of a mask.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import export, lax

from tff_fedopt.backends.xla.lowering import loops
from tff_fedopt.errors import LoweringError
from tff_fedopt.support.internals import of_jax

_scope = export.SymbolicScope()
_numbers = itertools.count()
is_symbolic = export.is_symbolic_dim

_prefix_p = of_jax.Primitive("prefix")
_prefix_p.def_abstract_eval(lambda x, _, *, length: x.update(shape=(length, *x.shape[1:])))
_nonzero_p = of_jax.Primitive("nonzero")
_nonzero_p.def_abstract_eval(lambda x, *, length: of_jax.ShapedArray((length, x.ndim), jnp.int64))


def _new_length() -> Any:
    return export.symbolic_shape(f"n{next(_numbers)}", scope=_scope)[0]


def prefix(x: Any, count: Any) -> Any:
    """`x[:count]`, for a traced count."""
    return _prefix_p.bind(jnp.asarray(x), count, length=_new_length())


def nonzero(x: Any) -> Any:
    """`argwhere(x)`."""
    return _nonzero_p.bind(jnp.asarray(x, bool), length=_new_length())


def inside(origin: str) -> Any:
    """Marks what a block traces, so that a refusal can say where it came from."""
    return jax.named_scope(origin)


def padded(
    function: Callable[..., Sequence[Any]], *examples: Any, narrows: bool = False
) -> Callable[..., list[Any]]:
    """`function`, which may use `prefix` and `nonzero`, as ordinary JAX. Both take flat arrays."""
    traced = jax.make_jaxpr(function)(*examples)
    if any(_symbolic_axes(output) for output in traced.out_avals):
        raise LoweringError("The shape of a result depends on the data.")
    return lambda *arguments: _Evaluator(narrows).run(traced, arguments)


def _symbolic_axes(aval: Any) -> list[int]:
    return [axis for axis, length in enumerate(aval.shape) if is_symbolic(length)]


def _extreme(dtype: Any, *, low: bool) -> Any:
    if dtype == jnp.bool_:
        return not low
    if jnp.issubdtype(dtype, jnp.floating):
        return -jnp.inf if low else jnp.inf
    return jnp.iinfo(dtype).min if low else jnp.iinfo(dtype).max


_lowest, _highest = (functools.partial(_extreme, low=low) for low in (True, False))
_NEUTRAL: dict[str, Callable[[Any], Any]] = {
    "reduce_sum": lambda _: 0,
    "reduce_prod": lambda _: 1,
    **dict.fromkeys(["reduce_max", "reduce_or", "argmax"], _lowest),
    **dict.fromkeys(["reduce_min", "reduce_and", "argmin"], _highest),
}
_KEEP_PREFIXES = {"broadcast_in_dim", "transpose", "squeeze", "iota", "gather", "dynamic_slice"}
_KEEP_PREFIXES |= {"dynamic_update_slice", "bitcast_convert_type", "stack", "reshard"}
_KEEP_PREFIXES |= {  # elementwise
    *("abs", "add", "add_any", "sub", "mul", "div", "rem", "neg", "sign", "max", "min", "clamp"),
    *("pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log"),
    *("log1p", "logistic", "erf", "erfc", "erf_inv", "lgamma", "digamma", "floor", "ceil", "round"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh", "eq", "ne", "lt", "le", "gt", "ge", "is_finite", "not", "and", "or", "xor"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "select_n", "copy"),
    *("convert_element_type", "stop_gradient", "one_minus_square"),
    *("real", "imag", "complex", "conj"),
}


class _UnplacedError(LoweringError):
    pass


class _Evaluator:
    def __init__(self, narrows: bool):
        self._narrows, self._in_loop = narrows, False
        self._bounds: dict[str, int] = {}
        self._lengths: dict[str, Any] = {}

    def run(
        self, jaxpr: Any, arguments: Sequence[Any], guards: Mapping[Any, Any] = {}
    ) -> list[Any]:
        """`guards` has, by their results, scatters that write nothing unless a flag is set."""
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *arguments], strict=True)
        )

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, of_jax.Literal) else known[atom]

        for equation in jaxpr.eqns:
            inputs = [read(atom) for atom in equation.invars]
            if equation.outvars and equation.outvars[0] in guards:
                inputs[1] = jnp.where(guards[equation.outvars[0]], inputs[1], _nowhere(inputs[1]))
            try:
                results = self._equation(equation, inputs)
            except _UnplacedError as error:
                if not (scopes := equation.source_info.name_stack.stack):
                    raise
                raise LoweringError(
                    f"{scopes[-1].name} cannot be lowered to XLA. {error}"
                ) from error
            results = results if equation.primitive.multiple_results else [results]
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _length(self, dimension: Any) -> Any:
        return (
            of_jax.evaluate_dimension(dimension, self._lengths)
            if is_symbolic(dimension)
            else dimension
        )

    def _bounded(self, value: Any) -> Any:
        """A parameter of a primitive, with each symbol at its bound."""
        if type(value) in (tuple, list):
            return type(value)(map(self._bounded, value))
        if not is_symbolic(value):
            return value
        if "-" in str(value) and not str(value).rpartition("- ")[2].isdigit():
            raise _UnplacedError(f"A length of {value} shrinks as the batch grows.")
        return int(of_jax.evaluate_dimension(value, self._bounds))

    def _masked(self, x: Any, aval: Any, axes: Sequence[int], fill: Any) -> Any:
        for axis in set(axes).intersection(_symbolic_axes(aval)):
            valid = lax.broadcasted_iota(jnp.int32, x.shape, axis) < self._length(aval.shape[axis])
            x = jnp.where(valid, x, jnp.asarray(fill, x.dtype))
        return x

    def _equation(self, equation: Any, inputs: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        avals = [atom.aval for atom in equation.invars]
        match name:
            case "jit" | "custom_jvp_call" | "closed_call":
                return self.run(params.get("jaxpr") or params["call_jaxpr"], inputs)
            case "while":
                return self._while(inputs, **params)
            case "cond":
                branches = [functools.partial(self.run, branch) for branch in params["branches"]]
                return lax.switch(inputs[0], branches, inputs[1:])
            case "dim_as_value":
                return jnp.asarray(self._length(params["dim"]), equation.outvars[0].aval.dtype)
            case "prefix":
                self._define(params["length"], len(inputs[0]), inputs[1])
                return inputs[0]
            case "nonzero":
                x = self._masked(inputs[0], avals[0], range(avals[0].ndim), False)
                self._define(params["length"], x.size, x.sum())
                return jnp.argwhere(x, size=x.size)
        outputs = [atom.aval for atom in equation.outvars]
        if any(map(_symbolic_axes, avals + outputs)):
            if name == "concatenate" and params["dimension"] in _symbolic_axes(outputs[0]):
                return self._concatenate(inputs, avals, outputs[0], params["dimension"])
            if (
                name == "slice"
                and any(map(is_symbolic, params["start_indices"]))
                and set(params["strides"] or [1]) == {1}
            ):
                starts = self._starts(params["start_indices"])
                return lax.dynamic_slice(inputs[0], starts, self._bounded(outputs[0].shape))
            if name == "pad" and _lengthens_batch(outputs[0], params["padding_config"]):
                return self._pad(
                    inputs[0], inputs[1], avals[0], outputs[0], params["padding_config"]
                )
            inputs, params = self._neutralised(name, inputs, avals, outputs, params)
        return equation.primitive.bind(*inputs, **{k: self._bounded(v) for k, v in params.items()})

    def _define(self, symbol: Any, bound: int, length: Any) -> None:
        self._bounds[str(symbol)] = bound
        self._lengths[str(symbol)] = jnp.asarray(length, jnp.int32)

    def _while(
        self,
        inputs: list[Any],
        *,
        cond_jaxpr: Any,
        cond_nconsts: int,
        body_jaxpr: Any,
        body_nconsts: int,
    ) -> list[Any]:
        split = cond_nconsts + body_nconsts
        constants, state = inputs[cond_nconsts:split], inputs[split:]

        def keep_going(now: list[Any]) -> Any:
            return self.run(cond_jaxpr, inputs[:cond_nconsts] + now)[0]

        if self._in_loop:
            return lax.while_loop(keep_going, lambda s: self.run(body_jaxpr, constants + s), state)
        scatters = _scatters_into_state(body_jaxpr, body_nconsts)

        def step(active: Any, now: list[Any]) -> list[Any]:
            guards = dict.fromkeys(itertools.chain(*scatters), active)
            results = zip(self.run(body_jaxpr, constants + now, guards), now, scatters, strict=True)
            return [new if own else jnp.where(active, new, old) for new, old, own in results]

        self._in_loop = True
        results = loops.guarded_while(keep_going, step, state, narrows=self._narrows)
        self._in_loop = False
        return results

    def _concatenate(self, inputs: list[Any], avals: list[Any], output: Any, axis: int) -> Any:
        result, start = jnp.zeros(self._bounded(output.shape), output.dtype), 0
        for part, aval in zip(inputs, avals, strict=True):
            result = lax.dynamic_update_slice_in_dim(result, part, start, axis)
            start += self._length(aval.shape[axis])
        return result

    def _starts(self, dimensions: Sequence[Any]) -> list[Any]:
        self._bounded(dimensions)  # refuses one whose bound is not at the batch's
        return [jnp.asarray(self._length(dimension), jnp.int32) for dimension in dimensions]

    def _pad(self, x: Any, fill: Any, aval: Any, output: Any, widths: Any) -> Any:
        self._bounded(widths)
        return lax.dynamic_update_slice(
            jnp.full(self._bounded(output.shape), fill),
            self._masked(x, aval, range(aval.ndim), fill),
            self._starts([before for before, *_ in widths]),
        )

    def _neutralised(
        self,
        name: str,
        inputs: list[Any],
        avals: list[Any],
        outputs: list[Any],
        params: dict[str, Any],
    ) -> tuple[list[Any], dict[str, Any]]:
        def masked(index: int, axes: Sequence[int], fill: Any = 0) -> Any:
            return self._masked(inputs[index], avals[index], axes, fill)

        if name in _NEUTRAL:
            return [masked(0, params["axes"], _NEUTRAL[name](avals[0].dtype))], params
        if name == "dot_general":
            return [masked(side, params["dimension_numbers"][0][side]) for side in (0, 1)], params
        if name == "conv_general_dilated":
            specs = params["dimension_numbers"][:2]
            if not any(set(specs[side][2:]) & set(_symbolic_axes(avals[side])) for side in (0, 1)):
                return [masked(side, [specs[side][1]]) for side in (0, 1)], params
        elif name.startswith("scatter"):
            indices = masked(1, range(avals[1].ndim), _nowhere(avals[1]))
            promises = {"indices_are_sorted": False, "unique_indices": False}
            mode = lax.GatherScatterMode.FILL_OR_DROP
            return [inputs[0], indices, inputs[2]], params | promises | {"mode": mode}
        elif name in _KEEP_PREFIXES or _ignores_padding(name, avals, outputs, params):
            return inputs, params
        raise _UnplacedError(f"XLA's {name} would mix padding into the batch.")


def _lengthens_batch(output: Any, widths: Any) -> bool:
    """Whether a `pad` adds to an axis of unknown length, and only ever at the ends of axes."""
    at_ends = all(before >= 0 and after >= 0 and not between for before, after, between in widths)
    return at_ends and any(tuple(widths[axis]) != (0, 0, 0) for axis in _symbolic_axes(output))


def _nowhere(indices: Any) -> int:
    return _highest(indices.dtype) // 2


def _scatters_into_state(body: Any, constants: int) -> list[list[Any]]:
    """For each array of a loop's state, the results of the scatters that alone change it, if so."""
    scatters = {
        equation.outvars[0]: equation.invars[0]
        for equation in body.eqns
        if equation.primitive.name.startswith("scatter")
        and equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    }
    chains = []
    for before, after in zip(body.invars[constants:], body.outvars, strict=True):
        chain = [after]
        while not isinstance(chain[-1], of_jax.Literal) and chain[-1] in scatters:
            chain.append(scatters[chain[-1]])
        chains.append(chain[:-1] if chain[-1] is before else [])
    return chains


def _ignores_padding(
    name: str, avals: list[Any], outputs: list[Any], params: dict[str, Any]
) -> bool:
    """Whether valid results depend on valid inputs alone, and stay a prefix."""
    axes = _symbolic_axes(avals[-1] if name.startswith("select_and") else avals[0])
    if name == "reshape":
        before, after = (
            [math.prod(aval.shape[:axis]) for axis in _symbolic_axes(aval)]
            for aval in (avals[0], outputs[0])
        )
        return before == after and params["dimensions"] is None
    if name == "slice":
        return not any(map(is_symbolic, params["start_indices"]))
    if name == "pad":
        return all(tuple(params["padding_config"][axis]) == (0, 0, 0) for axis in axes)
    if "window_dimensions" in params:
        return all(params["window_dimensions"][axis] == 1 for axis in axes)
    if name.startswith("cum"):
        return not (params["reverse"] and params["axis"] in axes)
    if name == "fft":
        return all(axis < avals[0].ndim - len(params["fft_lengths"]) for axis in axes)
    along: dict[str, Any] = {
        "rev": params.get("dimensions"),
        "sort": [params.get("dimension")],
        "top_k": [params.get("axis")],
        "concatenate": [],
        "split": [params.get("axis")],
        "unstack": [params.get("axis")],
    }
    return name in along and not set(along[name]).intersection(axes)
