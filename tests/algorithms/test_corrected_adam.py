"""Mime, the local and joint corrections, adaptive mu and the diagnostics, against NumPy."""

import numpy as np
import pytest
import quadratics as q
from pytest import approx

import tff_fedopt
from tff_fedopt import client_work, optimizers

B1, B2, EPSILON = 0.8, 0.9, 0.01
BASE = optimizers.adam(1.0, B1, B2, EPSILON)


def adam(state, g):
    """The direction of a step, and the new state."""
    t, m, v = state[0] + 1, B1 * state[1] + (1 - B1) * g, B2 * state[2] + (1 - B2) * g**2
    return m / (1 - B1**t) / (np.sqrt(v / (1 - B2**t)) + EPSILON), (t, m, v)


@pytest.mark.parametrize("lite", [True, False])
def test_mime_follows_its_equations(lite):
    x, state = 0.0, (0, 0.0, 0.0)
    for _ in range(4):
        at_server = q.H * (x - q.E)
        c, ys = q.P @ at_server, []
        for i in range(3):
            y = x
            for _ in range(q.TAU[i]):
                gradient = q.H[i] * (y - q.E[i])
                y -= q.RATE * adam(state, gradient if lite else gradient - at_server[i] + c)[0]
            ys.append(y)
        x, state = q.P @ ys, adam(state, c)[1]
    build = tff_fedopt.build_mime_lite if lite else tff_fedopt.build_mime
    process = build(q.model_fn, client_learning_rate=q.RATE, base_optimizer=BASE)
    bad = {3: q.client(1, np.nan, 10, 2), 4: q.client(1, 1, 0, 1)}
    assert q.final(process, q.clients() | bad, rounds=4) == approx(x, abs=1e-5)


def test_mime_with_one_local_step_is_centralised_adam():
    x, state = 0.0, (0, 0.0, 0.0)
    for _ in range(15):
        direction, state = adam(state, q.P @ (q.H * (x - q.E)))
        x -= q.RATE * direction
    process = tff_fedopt.build_mime(q.model_fn, client_learning_rate=q.RATE, base_optimizer=BASE)
    assert q.final(process, q.clients(tau=[1] * 3), rounds=15) == approx(x, abs=1e-5)


@pytest.mark.parametrize("joint", [False, True])
def test_corrections_for_adagrad_follow_their_equations(joint):
    deltas, gains = np.zeros(3), np.zeros(3)
    for i in range(3):
        v = 0.0
        for _ in range(q.TAU[i]):
            gradient = q.H[i] * (-deltas[i] - q.E[i])
            v += gradient**2
            gains[i] += 1 / (np.sqrt(v) + EPSILON)
            deltas[i] += q.RATE * gradient / (np.sqrt(v) + EPSILON)
    expected = -(q.P @ (deltas / gains)) / (q.P @ (1 / gains) if joint else 1)
    build = tff_fedopt.build_joint_correction if joint else tff_fedopt.build_local_correction
    process = build(q.model_fn, client_optimizer=optimizers.adagrad(q.RATE, epsilon=EPSILON))
    assert q.final(process, rounds=1) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "optimizer", [optimizers.adagrad(1.0, epsilon=EPSILON), BASE], ids=["adagrad", "adam"]
)
def test_joint_correction_removes_the_bias_of_adaptive_clients_as_their_rate_shrinks(optimizer):
    def biases(process):
        for rate in (0.1, 0.01, 0.001):
            state = process.initialize()
            hparams = process.get_hparams(state)
            hparams["client_work"]["learning_rate"], hparams["finalizer"]["learning_rate"] = (
                rate,
                0.1 / rate,
            )
            yield abs(
                q.final(process, state=process.set_hparams(state, hparams), rounds=200)
                - q.optimum()
            )

    corrected = list(
        biases(tff_fedopt.build_joint_correction(q.model_fn, client_optimizer=optimizer))
    )
    assert corrected[1] < corrected[0] / 5 and corrected[2] < corrected[1] / 5
    assert min(biases(tff_fedopt.build_fed_opt(q.model_fn, client_optimizer=optimizer))) > 0.5


def test_joint_correction_with_sgd_is_fednova_with_a_harmonic_mean():
    process = tff_fedopt.build_joint_correction(q.model_fn, client_learning_rate=q.RATE)
    expected = (q.P * q.sgd_gains() / q.TAU) @ q.E / (q.P @ (1 / q.TAU))
    assert q.final(process, rounds=1) == approx(expected, rel=1e-5)


def test_adaptive_mu_follows_the_loss():
    correction = client_work.AdaptiveProximal(0.1, patience=2)
    process = tff_fedopt.build_fed_opt(
        q.model_fn, client_learning_rate=q.RATE, corrections=[correction]
    )
    zero = state = process.initialize()
    strengths = []
    for target in (9, 10, 11, 8, 7, 6, 9, 5, 4, 3, 2, 1, 0.9, 0.8, 0.7, 5, 5):
        state = process.set_model_weights(state, zero.global_model_weights)
        state, metrics = process.next(state, [q.client(1, target, 4, 4)])
        strengths.append(float(metrics["client_work"]["proximal"]["strength"]))
        assert q.position(state) == approx(target * q.sgd_gains(1, 4, mu=strengths[-1]), rel=1e-5)
    assert 10 * np.array(strengths) == approx(
        [1, 1, 2, 3, 3, 2, 2, 3, 3, 2, 2, 1, 1, 0, 0, 0, 1], abs=1e-5
    )


def test_diagnostics_measure_the_round_and_change_nothing():
    on, off = (
        tff_fedopt.simulate(
            tff_fedopt.build_fed_adam(q.model_fn, client_learning_rate=q.RATE, diagnostics=wanted),
            q.clients(),
            rounds=1,
        )
        for wanted in (True, False)
    )
    deltas, gradients, metrics = -q.sgd_gains() * q.E, -q.H * q.E, on.metrics[0]
    assert metrics["client_work"]["diagnostics"] == approx(
        {
            "client_drift": np.sqrt(q.P @ (deltas - q.P @ deltas) ** 2),
            "gradient_dissimilarity": q.P @ (gradients - q.P @ gradients) ** 2,
            "gradient_norm": abs(q.P @ gradients),
        },
        rel=1e-5,
    )
    norm = abs(q.P @ deltas)
    expected = {**off.metrics[0]["round"], "update_norm": norm, "server_step_size": 0.01 / norm}
    assert metrics["round"] == approx(expected, rel=1e-4)
    assert q.position(on.state) == q.position(off.state)
    assert "diagnostics" not in off.metrics[0]["client_work"]
