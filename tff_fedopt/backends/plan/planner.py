"""A TFF computation unrolled into a flat list of steps.

Structs, lambdas, zips and broadcasts only route values, so they leave no step. What remains says
which TensorFlow graphs run where, and a backend decides how.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.backends.plan import tracing, values
from tff_fedopt.backends.plan.steps import (
    Aggregate,
    Call,
    Constant,
    Loop,
    Map,
    Reduce,
    Slot,
    Step,
    live_steps,
)

_blocks = tff.framework


@dataclasses.dataclass(frozen=True)
class Plan:
    parameters: list[Slot]
    steps: list[Step]
    results: list[Slot]


def plan_of(computation: tff.Computation) -> Plan:
    signature = computation.type_signature
    for side in (signature.parameter, signature.result):
        if side is not None and tff.types.contains(side, lambda t: isinstance(t, tff.FunctionType)):
            raise NotImplementedError(
                f"A computation that takes or gives a function, as {signature} does, can be called "
                "only inside another federated computation."
            )
    block, _ = tff.tensorflow.replace_intrinsics_with_bodies(computation.to_building_block())
    planner, parameter_type = _Planner(), signature.parameter
    argument = None if parameter_type is None else planner.new_value(parameter_type)
    results = flatten(planner.evaluate(block, {})(argument))
    return Plan(flatten(argument), live_steps(planner.steps, results), results)


def flatten(value: Any) -> list[Slot]:
    if isinstance(value, tuple):
        return [slot for member in value for slot in flatten(member)]
    return [] if value is None else [value]


def _replaced(value: Any, others: dict[Slot, Slot]) -> Any:
    if isinstance(value, tuple):
        return tuple(_replaced(member, others) for member in value)
    return others.get(value, value)


def _add_modulo(total: tf.Tensor, term: tf.Tensor, modulus: tf.Tensor) -> tf.Tensor:
    """It subtracts the term's complement, which cannot overflow as adding the term could."""
    wide_total, wide_term, modulus = (tf.cast(x, tf.int64) for x in (total, term, modulus))
    return tf.cast((wide_total - (modulus - wide_term % modulus)) % modulus, total.dtype)


class _Planner:
    """Evaluates building blocks on slots. A struct is a tuple; a function is a Python function."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._at_clients = False

    def new_value(self, value_type: tff.Type) -> Any:
        if isinstance(value_type, tff.FederatedType):
            with self.placed(at_clients=values.per_client(value_type)):
                return self.new_value(value_type.member)
        if isinstance(value_type, tff.StructType):
            return tuple(self.new_value(field) for _, field in values.fields(value_type))
        return Slot(value_type, self._at_clients)

    @contextlib.contextmanager
    def placed(self, *, at_clients: bool) -> Iterator[None]:
        outer, self._at_clients = self._at_clients, at_clients
        yield
        self._at_clients = outer

    def emit(self, result_type: tff.Type, step: Callable[[Sequence[Slot]], Step]) -> Any:
        result = self.new_value(result_type)
        self.steps.append(step(flatten(result)))
        return result

    def evaluate(self, block: Any, scope: dict[str, Any]) -> Any:
        match block:
            case _blocks.Reference():
                return scope[block.name]
            case _blocks.Selection():
                return self.evaluate(block.source, scope)[block.as_index()]
            case _blocks.Struct():
                return tuple(self.evaluate(child, scope) for child in block.children())
            case _blocks.Lambda():
                name = block.parameter_name
                return lambda argument: self.evaluate(block.result, scope | {name: argument})
            case _blocks.Block():
                for name, local in block.locals:
                    scope = scope | {name: self.evaluate(local, scope)}
                return self.evaluate(block.result, scope)
            case _blocks.Call():
                function, argument = self.evaluate(block.function, scope), block.argument
                return function(None if argument is None else self.evaluate(argument, scope))
            case _blocks.Literal():
                return self.emit(block.type_signature, lambda out: Constant([], out, block.value))
            case _blocks.Intrinsic() if block.uri == "generic_zero":
                return self.zeros(block.type_signature)
            case _blocks.Intrinsic():
                return lambda argument: self.intrinsic(block.uri, block.type_signature, argument)
            case _blocks.CompiledComputation() if block.proto.HasField("tensorflow"):
                return lambda argument: self.call(block, flatten(argument))
        raise NotImplementedError(
            f"This backend runs federated and TensorFlow computations, but not {block}."
        )

    def call(self, block: Any, arguments: list[Slot]) -> Any:
        """What only passes through keeps its slot, so that a frozen weight is never copied."""
        proto = block.proto.tensorflow
        result = self.emit(block.type_signature.result, lambda out: Call(arguments, out, proto))
        made = flatten(result)
        pairs = [(made[out], arguments[fed]) for out, fed in tracing.passed_through(proto).items()]
        return _replaced(
            result, {new: old for new, old in pairs if new.type == old.type and not new.is_sequence}
        )

    def intrinsic(self, uri: str, signature: tff.FunctionType, argument: Any) -> Any:
        parameter, result = signature.parameter, signature.result
        match uri.removeprefix("federated_"):
            case "broadcast" | "value_at_clients" | "value_at_server":
                return argument
            case "zip_at_clients" | "zip_at_server":
                return argument
            case "apply" | "map" | "map_all_equal":
                with self.placed(at_clients=values.per_client(result)):
                    return argument[0](argument[1])
            case "eval_at_clients" | "eval_at_server":
                with self.placed(at_clients=values.per_client(result)):
                    return argument(None)
            case "aggregate":
                items, zero, accumulate, _, report = argument
                element, total = parameter[0].member, parameter[2].result
                return report(self.loop(Aggregate, items, element, accumulate, total, zero))
            case "secure_sum" | "secure_sum_bitwidth":
                return self.sum(Aggregate, argument[0], result.member)
            case "secure_modular_sum":
                return self.modular_sum(argument[0], argument[1], result.member)
            case "select" | "secure_select":
                return self.select(argument, parameter[0].member, result.member)
            case "sequence_reduce":
                items, zero, step = argument
                return self.loop(Reduce, items, parameter[0].element, step, result, zero)
            case "sequence_sum":
                return self.sum(Reduce, argument, result)
            case "sequence_map":
                return self.loop(Map, argument[1], parameter[1].element, argument[0], result)
        raise NotImplementedError(f"This backend does not know the TFF intrinsic {uri}.")

    def loop(
        self,
        kind: type[Loop],
        items: Any,
        element_type: tff.Type,
        function: Callable[[Any], Any],
        result_type: tff.Type,
        initial: Any = None,
    ) -> Any:
        element = self.new_value(element_type)
        carry = None if initial is None else self.new_value(result_type)
        outer, self.steps = self.steps, []
        results = flatten(function(element if initial is None else (carry, element)))
        body, self.steps = live_steps(self.steps, results), outer
        parts = flatten(initial), flatten(carry), flatten(element), body, results
        result = self.emit(result_type, lambda out: kind(flatten(items), out, *parts))
        if isinstance(step := self.steps[-1], Reduce):
            return _replaced(result, step.drop_unchanged())
        return result

    def sum(self, kind: type[Loop], items: Any, item_type: tff.Type) -> Any:
        def add(pair: Any) -> Any:
            return self.leafwise(tf.add, item_type, *map(flatten, pair))

        return self.loop(kind, items, item_type, add, item_type, self.zeros(item_type))

    def modular_sum(self, items: Any, modulus: Any, item_type: tff.Type) -> Any:
        moduli = flatten(modulus) if isinstance(modulus, tuple) else [modulus] * len(flatten(items))

        def add(pair: Any) -> Any:
            return self.leafwise(_add_modulo, item_type, *map(flatten, pair), moduli)

        return self.loop(Aggregate, items, item_type, add, item_type, self.zeros(item_type))

    def zeros(self, value_type: tff.Type) -> Any:
        specs = list(map(values.tensor_spec, values.leaf_types(value_type)))
        return self.flat_call(lambda _: [tf.zeros(s.shape, s.dtype) for s in specs], [], value_type)

    def leafwise(
        self, operation: Callable[..., tf.Tensor], result_type: tff.Type, *operands: list[Slot]
    ) -> Any:
        rows = list(zip(*operands, strict=True))
        return self.flat_call(lambda fed: [operation(*row) for row in fed], rows, result_type)

    def flat_call(
        self, body: Callable[[Any], list[tf.Tensor]], rows: list[Any], result_type: tff.Type
    ) -> Any:
        """`body` sees and gives only leaves, as `tf.nest` cannot look into every TFF struct."""
        types = [[slot.type for slot in row] for row in rows]
        computation = (
            tff.tensorflow.computation(lambda fed: body(fed), types)
            if rows
            else tff.tensorflow.computation(lambda: body([]))
        )
        proto = computation.to_building_block().proto.tensorflow
        return self.emit(result_type, lambda out: Call(flatten(tuple(rows)), out, proto))

    def select(self, argument: Any, keys_type: tff.Type, result_type: tff.Type) -> Any:
        keys, _, table, pick = argument
        with self.placed(at_clients=True):
            items = self.function(lambda k: tf.data.Dataset.from_tensor_slices(k), keys_type)(keys)
            key_type = tff.TensorType(keys_type.dtype)
            return self.loop(Map, items, key_type, lambda key: pick((table, key)), result_type)

    def function(self, body: Callable[..., Any], *parameter_types: tff.Type) -> Any:
        computation = tff.tensorflow.computation(body, *parameter_types)
        return self.evaluate(computation.to_building_block(), {})
