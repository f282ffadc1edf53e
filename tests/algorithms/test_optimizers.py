import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given
from hypothesis import strategies as st

from tff_fedopt import InputError, optimizers, schedules

gradient_lists = st.lists(st.floats(-2, 2).map(lambda g: round(g, 2)), min_size=1, max_size=6)


def run(optimizer, gradients):
    state, x = optimizer.initialize([tf.TensorSpec([], tf.float64)]), [tf.zeros([], tf.float64)]
    for gradient in gradients:
        state, x = optimizer.next(state, x, [tf.constant(gradient, tf.float64)])
    return float(x[0])


@pytest.mark.parametrize("form", ["corrected", "keras", "uncorrected"])
@pytest.mark.parametrize("name", ["adam", "yogi", "adagrad", "amsgrad"])
@given(gradients=gradient_lists)
def test_adaptive_steps_follow_the_equations(name, form, gradients):
    rate, b1, b2, epsilon, v = 0.5, 0.75, 0.875, 2.0**-6, 2.0**-9
    options = {"epsilon": epsilon, "form": form, "initial_accumulator_value": v}
    if name == "adagrad":
        optimizer = optimizers.adagrad(rate, b1, **options)
    elif name == "amsgrad":
        optimizer = optimizers.adam(rate, b1, b2, amsgrad=True, **options)
    else:
        optimizer = getattr(optimizers, name)(rate, b1, b2, **options)
    x = m = largest = 0.0
    for t, g in enumerate(gradients, 1):
        m = b1 * m + (1 - b1) * g
        v = {"yogi": v - (1 - b2) * g**2 * np.sign(v - g**2), "adagrad": v + g**2}.get(
            name, b2 * v + (1 - b2) * g**2
        )
        largest = max(largest, v) if name == "amsgrad" else v
        m_scale, v_scale = 1 - b1**t, 1 if name == "adagrad" else 1 - b2**t
        x -= (
            rate
            * {
                "corrected": (m / m_scale) / (np.sqrt(largest / v_scale) + epsilon),
                "keras": np.sqrt(v_scale) / m_scale * m / (np.sqrt(largest) + epsilon),
                "uncorrected": m / (np.sqrt(largest) + epsilon),
            }[form]
        )
    assert run(optimizer, gradients) == pytest.approx(x, abs=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optimizers.sgd(0.1, 0.9), lambda k: k.SGD(0.1, 0.9)),
        (optimizers.sgd(0.1, 0.9, nesterov=True), lambda k: k.SGD(0.1, 0.9, nesterov=True)),
        (optimizers.adam(0.1, epsilon=0.01, form="keras"), lambda k: k.Adam(0.1, epsilon=0.01)),
        (optimizers.adagrad(0.1, epsilon=0.01), lambda k: k.Adagrad(0.1, 0.0, epsilon=0.01)),
    ],
)
def test_steps_equal_those_of_the_papers_keras_optimizers(ours, theirs):
    gradients, x = [0.01, -0.3, 0.2, 0.05], tf.Variable(0.0)
    keras = theirs(tf.keras.optimizers.legacy)
    for gradient in gradients:
        keras.apply_gradients([(tf.constant(gradient), x)])
    assert run(ours, gradients) == pytest.approx(float(x), rel=1e-4)


def test_the_keras_form_of_yogi_is_tffs():
    ours = optimizers.yogi(0.1, epsilon=1e-3, initial_accumulator_value=1e-6, form="keras")
    gradients, theirs = [0.01, -0.3, 0.2], tff.learning.optimizers.build_yogi(0.1)
    state, x = theirs.initialize([tf.TensorSpec([])]), [tf.zeros([])]
    for gradient in gradients:
        state, x = theirs.next(state, x, [tf.constant(gradient)])
    assert run(ours, gradients) == pytest.approx(float(x[0]), rel=1e-4)


def test_adams_default_first_step_is_the_rate():
    assert run(optimizers.adam(1.0), [0.01]) == pytest.approx(-0.01 / (0.01 + 1e-8))


def test_sparse_gradients_add_up_in_repeated_rows():
    optimizer, x = optimizers.sgd(0.5), [tf.ones([3, 2])]
    gradient = tf.IndexedSlices(tf.ones([3, 2]), tf.constant([0, 2, 0]), tf.constant([3, 2]))
    _, (after,) = optimizer.next(optimizer.initialize([tf.TensorSpec([3, 2])]), x, [gradient])
    np.testing.assert_array_equal(after[:, 0], [0, 1, 0.5])


@pytest.mark.parametrize("rate", [0, -1.0, float("nan"), float("inf"), "0.1"])
def test_bad_rates_are_refused(rate):
    for optimizer in (optimizers.sgd, optimizers.adam):
        with pytest.raises(InputError, match="learning_rate must be a positive number"):
            optimizer(rate)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (schedules.exp_decay(4, 0.5), lambda r: 0.5 ** (r / 4)),
        (schedules.exp_decay(4, 0.5, staircase=True), lambda r: 0.5 ** (r // 4)),
        (schedules.inv_lin_decay(4, 0.5), lambda r: 1 / (1 + r / 8)),
        (schedules.inv_sqrt_decay(4, 0.5), lambda r: (1 + r / 8) ** -0.5),
        (schedules.step_decay([3, 6], 0.1), lambda r: 0.1 ** ((r >= 3) + (r >= 6))),
        (
            schedules.warm_up(3, schedules.exp_decay(1, 0.5)),
            lambda r: (r + 1) / 3 if r < 3 else 0.5 ** (r - 3),
        ),
    ],
)
def test_schedules(schedule, formula):
    found = [float(schedule(tf.constant(float(r)))) for r in range(10)]
    assert found == pytest.approx([formula(r) for r in range(10)])
