"""Learning-rate schedules. Each maps the number of finished rounds to a factor on the rate.

The rate itself stays in the process's state, so `set_hparams` changes it without retracing.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tff_fedopt.support import checks

type Schedule = Callable[[tf.Tensor], tf.Tensor]
"""A function of a float32 scalar, written in TensorFlow."""


def constant() -> Schedule:
    """A factor of 1.

    Example:
      >>> float(tff_fedopt.schedules.constant()(tf.constant(5.0)))
      1.0
    """
    return tf.ones_like


def _decay(factor: Schedule, decay_steps: int, decay_rate: float, staircase: bool) -> Schedule:
    checks.at_least(1, decay_steps=decay_steps)
    checks.positive(decay_rate=decay_rate)
    return lambda r: factor(tf.floor(r / decay_steps) if staircase else r / decay_steps)


def exp_decay(decay_steps: int, decay_rate: float, *, staircase: bool = False) -> Schedule:
    """`decay_rate ** s`, with `s = round / decay_steps`.

    Args:
      decay_steps: the rounds in one unit of `s`.
      decay_rate: as above.
      staircase: round `s` down.

    Example:
      >>> float(tff_fedopt.schedules.exp_decay(10, 0.5)(tf.constant(20.0)))
      0.25
    """
    return _decay(lambda s: tf.pow(float(decay_rate), s), decay_steps, decay_rate, staircase)


def inv_lin_decay(decay_steps: int, decay_rate: float, *, staircase: bool = False) -> Schedule:
    """`1 / (1 + decay_rate * s)`, with `s = round / decay_steps`.

    Args:
      decay_steps: the rounds in one unit of `s`.
      decay_rate: as above.
      staircase: round `s` down.

    Example:
      >>> float(tff_fedopt.schedules.inv_lin_decay(10, 1.0)(tf.constant(30.0)))
      0.25
    """
    return _decay(lambda s: 1 / (1 + decay_rate * s), decay_steps, decay_rate, staircase)


def inv_sqrt_decay(decay_steps: int, decay_rate: float, *, staircase: bool = False) -> Schedule:
    """`1 / sqrt(1 + decay_rate * s)`, with `s = round / decay_steps`.

    Args:
      decay_steps: the rounds in one unit of `s`.
      decay_rate: as above.
      staircase: round `s` down.

    Example:
      >>> round(float(tff_fedopt.schedules.inv_sqrt_decay(10, 1.0)(tf.constant(30.0))), 3)
      0.5
    """
    return _decay(lambda s: tf.math.rsqrt(1 + decay_rate * s), decay_steps, decay_rate, staircase)


def step_decay(boundaries: Sequence[int], decay_rate: float) -> Schedule:
    """Multiplies by `decay_rate` once each of `boundaries` rounds have finished.

    Args:
      boundaries: numbers of rounds.
      decay_rate: the factor at each.

    Example:
      >>> float(tff_fedopt.schedules.step_decay([10, 20], 0.5)(tf.constant(15.0)))
      0.5
    """
    checks.positive(decay_rate=decay_rate)
    return lambda r: tf.pow(
        float(decay_rate), sum(tf.cast(r >= boundary, tf.float32) for boundary in boundaries)
    )


def warm_up(steps: int, then: Schedule = tf.ones_like) -> Schedule:
    """`(round + 1) / steps` for the first `steps` rounds; `then` starts afterwards.

    Args:
      steps: the rounds of warming up.
      then: the schedule that follows.

    Example:
      >>> float(tff_fedopt.schedules.warm_up(4)(tf.constant(1.0)))
      0.5
    """
    checks.at_least(1, warmup_steps=steps)
    return lambda r: tf.where(r < steps, (r + 1) / steps, then(tf.maximum(r - steps, 0)))
