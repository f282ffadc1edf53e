"""Optimizers for the server and for clients, as `tff.learning.optimizers.Optimizer`s."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.errors import InputError
from tff_fedopt.schedules import Schedule
from tff_fedopt.support import checks, server_state

Optimizer: TypeAlias = tff.learning.optimizers.Optimizer  # noqa: UP040 (also used as a value)
type Form = Literal["corrected", "keras", "uncorrected"]
State = collections.OrderedDict[str, Any]


@dataclasses.dataclass(frozen=True)
class Elementwise(Optimizer):
    """An optimizer from its rule for one weight.

    Attributes:
      rule: `(weight, gradient, *, step, **hparams, **slots)` to the new weight and then the new
        slots, in TensorFlow. `step` counts from 1.
      hparams: numbers that `set_hparams` can change.
      slots: the first value of each array that is kept for each weight.

    Example:
      >>> def rule(weight, gradient, *, step, learning_rate):
      ...     return (weight - learning_rate * tf.sign(gradient),)
      >>> sign_sgd = tff_fedopt.optimizers.Elementwise(rule, {"learning_rate": 0.1}, slots={})
    """

    rule: Callable[..., tuple[tf.Tensor, ...]]
    hparams: Mapping[str, float]
    slots: Mapping[str, float]
    takes_sparse_gradients: ClassVar[bool] = False

    def initialize(self, specs: Any) -> State:
        state = State((name, tf.constant(float(value))) for name, value in self.hparams.items())
        state["step"] = tf.constant(0)
        for name, value in self.slots.items():
            state[name] = tf.nest.map_structure(
                lambda spec, value=value: tf.fill(spec.shape, tf.constant(value, spec.dtype)), specs
            )
        return state

    @tf.autograph.experimental.do_not_convert
    def next(self, state: State, weights: Any, gradients: Any) -> tuple[State, Any]:
        state = State(state, step=state["step"] + 1)
        scalars = functools.cache(functools.partial(self._scalars, state))

        def update(weight: tf.Tensor, gradient: Any, *slots: tf.Tensor) -> tuple[tf.Tensor, ...]:
            if gradient is None:
                return weight, *slots
            if not self.takes_sparse_gradients:
                gradient = tf.convert_to_tensor(gradient)
            named = dict(zip(self.slots, slots, strict=True))
            return self.rule(weight, gradient, **scalars(weight.dtype), **named)

        columns = map(tf.nest.flatten, [weights, gradients, *(state[name] for name in self.slots)])
        rows = [update(*row) for row in zip(*columns, strict=True)]
        new_weights, *new_slots = (
            tf.nest.pack_sequence_as(weights, [row[index] for row in rows])
            for index in range(1 + len(self.slots))
        )
        state.update(zip(self.slots, new_slots, strict=True))
        return state, new_weights

    def _scalars(self, state: State, dtype: tf.DType) -> dict[str, tf.Tensor]:
        return {name: tf.cast(state[name], dtype) for name in ("step", *self.hparams)}

    def get_hparams(self, state: State) -> State:
        return State((name, state[name]) for name in self.hparams)

    def set_hparams(self, state: State, hparams: State) -> State:
        return State(state, **hparams)


class PlainSgd(Elementwise):
    """Takes sparse gradients as they are, and leaves the other rows alone."""

    takes_sparse_gradients = True


@dataclasses.dataclass(frozen=True)
class Adaptive(Elementwise):
    form: Form

    def gains(self, state: State) -> list[tf.Tensor]:
        """For each weight, what the step that led to `state` multiplied the rate and `m` by."""
        scalars = functools.cache(functools.partial(self._scalars, state))
        return [
            scalars(v.dtype)["factor"] / _divisor(v, scalars(v.dtype))
            for v in tf.nest.flatten(state.get("v_max", state["v"]))
        ]

    def _scalars(self, state: State, dtype: tf.DType) -> dict[str, Any]:
        """Both corrections are folded into scalars, which saves passes over the model."""
        s: dict[str, Any] = super()._scalars(state, dtype)
        root = tf.sqrt(1 - s["beta_2"] ** s["step"]) if "beta_2" in s else 1.0
        factor = 1.0 if self.form == "uncorrected" else root / (1 - s["beta_1"] ** s["step"])
        floor = s["epsilon"] * (root if self.form == "corrected" else 1.0)
        shares = {f"rest_{name[-1]}": 1 - s[name] for name in s if name.startswith("beta")}
        return s | shares | {"factor": factor, "floor": floor, "rate": s["learning_rate"] * factor}


def sgd(learning_rate: float, momentum: float = 0.0, *, nesterov: bool = False) -> Optimizer:
    """`u = momentum * u + g; x -= learning_rate * u`. Nesterov steps along `g + momentum * u`.

    Args:
      learning_rate: the rate.
      momentum: from 0 to below 1.
      nesterov: whether to look ahead.

    Example:
      >>> optimizer = tff_fedopt.optimizers.sgd(0.1)
      >>> state = optimizer.initialize(tf.TensorSpec([]))
      >>> state, x = optimizer.next(state, tf.constant(1.0), tf.constant(2.0))
      >>> round(float(x), 3)
      0.8
    """
    checks.positive(learning_rate=learning_rate)
    checks.below_one(momentum=momentum)

    def plain(x: tf.Tensor, g: Any, learning_rate: tf.Tensor, **_: Any) -> tuple[tf.Tensor]:
        if isinstance(g, tf.IndexedSlices):
            rows = tf.expand_dims(g.indices, -1)
            return (tf.tensor_scatter_nd_sub(x, rows, learning_rate * g.values),)
        return (x - learning_rate * g,)

    def heavy_ball(
        x: tf.Tensor, g: tf.Tensor, learning_rate: tf.Tensor, momentum: tf.Tensor, u: Any, **_: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        u = momentum * u + g
        return x - learning_rate * (g + momentum * u if nesterov else u), u

    if not momentum:
        return PlainSgd(plain, {"learning_rate": learning_rate}, {})
    hparams = {"learning_rate": learning_rate, "momentum": momentum}
    return Elementwise(heavy_ball, hparams, {"u": 0.0})


def _divisor(v: tf.Tensor, scalars: dict[str, Any]) -> tf.Tensor:
    return tf.sqrt(v) + scalars["floor"]


def _adaptive(
    second_moment: Callable[..., tf.Tensor],
    hparams: dict[str, float],
    initial_accumulator_value: float,
    form: Form,
    amsgrad: bool = False,
) -> Optimizer:
    checks.positive(learning_rate=hparams["learning_rate"], epsilon=hparams["epsilon"])
    checks.below_one(**{name: value for name, value in hparams.items() if "beta" in name})
    checks.not_negative(initial_accumulator_value=initial_accumulator_value)
    checks.one_of(("corrected", "keras", "uncorrected"), form=form)

    def rule(x: tf.Tensor, g: tf.Tensor, **s: tf.Tensor) -> tuple[tf.Tensor, ...]:
        m = s["beta_1"] * s["m"] + s["rest_1"] * g
        v = second_moment(s["v"], tf.square(g), s.get("beta_2"), s.get("rest_2"))
        largest = [tf.maximum(s["v_max"], v)] if amsgrad else []
        divisor = _divisor(largest[0] if amsgrad else v, s)
        return x - s["rate"] * m / divisor, m, v, *largest

    slots = {"m": 0.0, "v": float(initial_accumulator_value)} | ({"v_max": 0.0} if amsgrad else {})
    return Adaptive(rule, hparams, slots, form)


def adam(
    learning_rate: float,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    *,
    initial_accumulator_value: float = 0.0,
    form: Form = "corrected",
    amsgrad: bool = False,
) -> Optimizer:
    """Adam: `m = b1 m + (1 - b1) g` and `v = b2 v + (1 - b2) g^2`.

    With `m_hat = m / (1 - b1^t)` and `v_hat = v / (1 - b2^t)`, the step is the rate times:

    - `corrected`: `m_hat / (sqrt(v_hat) + epsilon)`, as in Kingma and Ba.
    - `keras`: `m_hat sqrt(1 - b2^t) / (sqrt(v) + epsilon)`, as in Keras and TFF.
    - `uncorrected`: `m / (sqrt(v) + epsilon)`, as in Reddi et al.'s Algorithm 2.

    Kingma and Ba, 2015: https://arxiv.org/abs/1412.6980

    Args:
      learning_rate: the rate.
      beta_1: b1, the decay of `m`.
      beta_2: b2, the decay of `v`.
      epsilon: keeps the divisor from zero.
      initial_accumulator_value: the first `v`.
      form: one of those three.
      amsgrad: divide by the largest `v` so far.

    Example:
      >>> optimizer = tff_fedopt.optimizers.adam(0.1)
      >>> state = optimizer.initialize(tf.TensorSpec([]))
      >>> state, x = optimizer.next(state, tf.constant(1.0), tf.constant(2.0))
      >>> round(float(x), 3)
      0.9
    """
    hparams = dict(learning_rate=learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon)
    return _adaptive(
        lambda v, g2, b2, rest: b2 * v + rest * g2,
        hparams,
        initial_accumulator_value,
        form,
        amsgrad,
    )


def yogi(
    learning_rate: float,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    *,
    initial_accumulator_value: float = 0.0,
    form: Form = "corrected",
) -> Optimizer:
    """`adam` with `v -= (1 - b2) g^2 sign(v - g^2)`.

    Zaheer et al., 2018:
    https://papers.nips.cc/paper/8186-adaptive-methods-for-nonconvex-optimization.pdf

    Args:
      learning_rate: the rate.
      beta_1: b1, the decay of `m`.
      beta_2: b2, the decay of `v`.
      epsilon: keeps the divisor from zero.
      initial_accumulator_value: the first `v`.
      form: as for `adam`.

    Example:
      >>> optimizer = tff_fedopt.optimizers.yogi(0.1)
      >>> state = optimizer.initialize(tf.TensorSpec([]))
      >>> state, x = optimizer.next(state, tf.constant(1.0), tf.constant(2.0))
      >>> round(float(x), 3)
      0.9
    """
    hparams = dict(learning_rate=learning_rate, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon)
    return _adaptive(
        lambda v, g2, _, rest: v - rest * g2 * tf.sign(v - g2),
        hparams,
        initial_accumulator_value,
        form,
    )


def adagrad(
    learning_rate: float,
    beta_1: float = 0.0,
    epsilon: float = 1e-8,
    *,
    initial_accumulator_value: float = 0.0,
    form: Form = "corrected",
) -> Optimizer:
    """`adam` with `v += g^2`, a sum that needs no correction. Epsilon is outside the root.

    Duchi et al., 2011: https://jmlr.org/papers/volume12/duchi11a/duchi11a.pdf

    Args:
      learning_rate: the rate.
      beta_1: b1, the decay of `m`.
      epsilon: keeps the divisor from zero.
      initial_accumulator_value: the first `v`.
      form: as for `adam`.

    Example:
      >>> optimizer = tff_fedopt.optimizers.adagrad(0.1, initial_accumulator_value=12.0)
      >>> state = optimizer.initialize(tf.TensorSpec([]))
      >>> state, x = optimizer.next(state, tf.constant(1.0), tf.constant(2.0))
      >>> round(float(x), 3)
      0.95
    """
    hparams = dict(learning_rate=learning_rate, beta_1=beta_1, epsilon=epsilon)
    return _adaptive(lambda v, g2, *_: v + g2, hparams, initial_accumulator_value, form)


def scale_learning_rate(hparams: State, schedule: Schedule | None, rounds: tf.Tensor) -> State:
    """`hparams` as they apply after `rounds` finished rounds."""
    if schedule is None:
        return hparams
    if "learning_rate" not in hparams:
        raise InputError("A schedule needs an optimizer whose get_hparams has a learning_rate.")
    rate = tf.convert_to_tensor(hparams["learning_rate"])
    factor = tf.cast(schedule(tf.cast(rounds, tf.float32)), rate.dtype)
    return State(hparams, learning_rate=rate * factor)


@dataclasses.dataclass(frozen=True)
class _Around(Optimizer):
    """Keeps the hyperparameters of another optimizer settable."""

    inner: Optimizer

    def get_hparams(self, state: State) -> State:
        return self.inner.get_hparams(state["inner"])

    def set_hparams(self, state: State, hparams: State) -> State:
        return State(state, inner=self.inner.set_hparams(state["inner"], hparams))


@dataclasses.dataclass(frozen=True)
class Scheduled(_Around):
    """Scales another optimizer's rate by a schedule."""

    schedule: Schedule

    def initialize(self, specs: Any) -> State:
        return State(rounds=tf.constant(0), inner=self.inner.initialize(specs))

    def next(self, state: State, weights: Any, gradients: Any) -> tuple[State, Any]:
        hparams = self.get_hparams(state)
        scaled = scale_learning_rate(hparams, self.schedule, state["rounds"])
        inner = self.inner.set_hparams(state["inner"], scaled)
        inner, weights = self.inner.next(inner, weights, gradients)
        return self.set_hparams(State(rounds=state["rounds"] + 1, inner=inner), hparams), weights


class LastTwoAveraged(_Around):
    """A server optimizer whose model, to evaluate and to save, is the mean of its last two.

    Clients still start from the last. FedExP needs this, as its long steps oscillate.

    Args:
      inner: takes the steps.

    Example:
      >>> optimizer = tff_fedopt.optimizers.LastTwoAveraged(tff_fedopt.optimizers.sgd(1.0))
    """

    def initialize(self, specs: Any) -> State:
        zeros = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)
        return State({"inner": self.inner.initialize(specs), server_state.OFFSET: zeros})

    def next(self, state: State, weights: Any, gradients: Any) -> tuple[State, Any]:
        inner, stepped = self.inner.next(state["inner"], weights, gradients)
        offset = tf.nest.map_structure(lambda old, new: (old - new) / 2, weights, stepped)
        return State({"inner": inner, server_state.OFFSET: offset}), stepped


def check_optimizer(name: str, optimizer: Any) -> None:
    if not isinstance(optimizer, tff.learning.optimizers.Optimizer):
        raise InputError(
            f"{name} must be a tff.learning.optimizers.Optimizer, such as "
            f"tff_fedopt.optimizers.adam(0.01), but is {optimizer!r}. Keras optimizers keep their "
            "state in variables, which a TFF computation cannot carry between rounds."
        )
