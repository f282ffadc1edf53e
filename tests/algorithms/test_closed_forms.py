"""Each algorithm against its closed form on quadratics."""

import numpy as np
import pytest
import quadratics as q
from pytest import approx

import tff_fedopt
from tff_fedopt import optimizers
from tff_fedopt.aggregators import FedNovaFactory

CURVATURES = [np.ones(3), q.H]


def build(builder=tff_fedopt.build_fed_opt, **options):
    return builder(q.model_fn, **{"client_learning_rate": q.RATE, **options})


def test_fedavg_contracts_towards_its_biased_fixed_point():
    process = build(tff_fedopt.build_fed_avg)
    for h in CURVATURES:
        gains = q.sgd_gains(h)
        for rounds in (1, 2, 80):
            expected = q.fixed_point(gains) * (1 - (1 - q.P @ gains) ** rounds)
            assert q.final(process, q.clients(h), rounds) == approx(expected, abs=1e-5)


def test_fedavg_with_a_small_rate_weighs_clients_by_their_steps():
    process = build(client_learning_rate=1e-3, server_learning_rate=100.0)
    limit = q.fixed_point(q.TAU * q.H)
    assert q.final(process) == approx(q.fixed_point(q.sgd_gains(rate=1e-3)), abs=2e-4)
    assert q.final(process) == approx(limit, abs=5e-3)


@pytest.mark.parametrize(
    ("options", "gains"),
    [
        ({"proximal_strength": 1.0}, lambda h: q.sgd_gains(h, mu=1)),
        ({"client_momentum": 0.9}, lambda h: q.momentum_gains(0.9, h)),
        ({"model_aggregator": FedNovaFactory()}, lambda h: q.sgd_gains(h) / q.TAU),
        (
            {"model_aggregator": FedNovaFactory(), "proximal_strength": 1.0},
            lambda h: q.sgd_gains(h, mu=1) / q.proximal_norms(1),
        ),
        (
            {"model_aggregator": FedNovaFactory(), "client_momentum": 0.9},
            lambda h: q.momentum_gains(0.9, h) / q.momentum_norms(0.9),
        ),
    ],
    ids=["fedprox", "momentum", "fednova", "fednova+prox", "fednova+momentum"],
)
def test_fixed_points(options, gains):
    process = build(**options)
    for h in CURVATURES:
        assert q.final(process, q.clients(h)) == approx(q.fixed_point(gains(h)), abs=2e-5)


def test_fedprox_pulls_towards_the_server():
    process = build(tff_fedopt.build_fed_prox, proximal_strength=1.0)
    y = 0.0
    for _ in range(10):
        y -= q.RATE * ((y - 1) + 1.0 * y)
    assert q.final(process, {0: q.client(1, 1, 10, 10)}, rounds=1) == approx(y, abs=1e-6)


def test_fednova_scales_by_the_mean_amount_of_work():
    result = tff_fedopt.simulate(build(tff_fedopt.build_fed_nova), q.clients(), rounds=1)
    expected = (q.P @ q.TAU) * (q.P * q.sgd_gains() / q.TAU) @ q.E
    assert q.position(result.state) == approx(expected, abs=1e-5)


def test_fednova_bias_shrinks_with_the_rate():
    process = build(tff_fedopt.build_fed_nova, client_learning_rate=0.01, server_learning_rate=10.0)
    found = q.final(process)
    assert found == approx(q.fixed_point(q.sgd_gains(rate=0.01) / q.TAU), abs=5e-5)
    assert abs(found - q.optimum()) < abs(q.fixed_point(q.sgd_gains() / q.TAU) - q.optimum()) / 5


def test_fednova_normaliser_with_momentum_and_a_proximal_term():
    process = build(tff_fedopt.build_fed_nova, client_momentum=0.9, proximal_strength=1.0)
    for steps in (1, 4, 10):
        y = u = 0.0
        for _ in range(steps):
            u = 0.9 * u + 1 + y
            y -= q.RATE * u
        metrics = tff_fedopt.simulate(process, {0: q.client(1, 1, steps, steps)}, rounds=1).metrics
        assert metrics[0]["aggregator"]["effective_steps"] == approx(-y / q.RATE, rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"option": 1},
        {"option": 2},
        {"proximal_strength": 1.0},
        {"model_aggregator": FedNovaFactory()},
    ],
    ids=["option1", "option2", "prox", "fednova"],
)
def test_scaffold_finds_the_true_optimum_under_any_participation(options):
    process = build(tff_fedopt.build_scaffold, **options)
    for h in CURVATURES:
        for cohort in (3, 2):
            found = q.final(process, q.clients(h), rounds=150, clients_per_round=cohort)
            assert found == approx(q.optimum(h), abs=5e-5)


def test_scaffold_with_uniform_weights_finds_the_uniform_optimum():
    process = build(tff_fedopt.build_scaffold, client_weighting="uniform")
    assert q.final(process, clients_per_round=2) == approx(q.optimum(p=np.ones(3)), abs=5e-5)


def test_scaffold_with_long_runs_of_client_momentum_stays_stable():
    process = build(tff_fedopt.build_scaffold, client_learning_rate=0.01, client_momentum=0.9)
    assert q.final(process, q.clients(tau=[20] * 3)) == approx(q.optimum(), abs=5e-5)


def test_scaffold_follows_a_schedule_that_starts_at_zero():
    process = build(tff_fedopt.build_scaffold, client_schedule=lambda r: r / (r + 3))
    assert q.final(process) == approx(q.optimum(), abs=5e-5)


@pytest.mark.parametrize("option", [1, 2])
def test_server_variate_is_the_weighted_mean_of_all_clients(option):
    process, data = build(tff_fedopt.build_scaffold, option=option), q.clients()
    state, states = process.initialize(), [process.initial_client_state(p) for p in q.P]
    for number, cohort in enumerate([(0, 1), (2,), (1, 2), (0, 2), (0,)]):
        x = q.position(state)
        state, _, new = process.next(state, [data[i] for i in cohort], [states[i] for i in cohort])
        for i, client_state in zip(cohort, new, strict=True):
            states[i] = client_state
        variates = np.array([s.corrections["scaffold"][0].item() for s in states])
        assert state.client_work.corrections["scaffold"][0].item() == approx(
            q.P @ variates, abs=1e-6
        )
        if option == 1:
            assert variates[list(cohort)] == approx((q.H * (x - q.E))[list(cohort)], abs=1e-5)
        if number == 0:  # as FedAvg
            share = q.P[:2] / q.P[:2].sum()
            assert q.position(state) == approx(share @ (q.sgd_gains() * q.E)[:2], abs=1e-6)


@pytest.mark.parametrize(
    "server",
    [
        optimizers.sgd(0.5, 0.5),
        optimizers.adam(0.1, 0.5, epsilon=0.1),
        optimizers.yogi(0.1, 0.5, epsilon=0.1),
        optimizers.adagrad(1.0, epsilon=0.1),
    ],
    ids=["momentum", "adam", "yogi", "adagrad"],
)
def test_the_server_optimizer_does_not_move_the_fixed_point(server):
    found = q.final(build(server_optimizer=server), rounds=400)
    assert found == approx(q.fixed_point(q.sgd_gains()), abs=5e-5)


@pytest.mark.parametrize(
    ("builder", "options"),
    [
        (tff_fedopt.build_fed_prox, {"proximal_strength": 0.0}),
        (tff_fedopt.build_fed_avg_m, {"momentum": 0.0}),
        (tff_fedopt.build_fed_nova, {}),
    ],
    ids=["mu=0", "momentum=0", "equal steps"],
)
def test_reductions_to_fedavg(builder, options):
    gains = q.sgd_gains(tau=4)
    expected = q.fixed_point(gains) * (1 - (1 - q.P @ gains) ** 3)
    assert q.final(build(builder, **options), q.clients(tau=[4] * 3), 3) == approx(
        expected, abs=1e-6
    )


def test_unequal_epochs_leave_the_weights_those_of_the_data():
    data, work = (
        q.clients(tau=[1] * 3),
        tff_fedopt.LocalWork(epochs=dict(enumerate(q.TAU.tolist()))),
    )
    assert q.final(build(), data, local_work=work) == approx(q.fixed_point(q.sgd_gains()), abs=1e-5)


def test_step_caps_leave_the_weights_those_of_the_data():
    work = tff_fedopt.LocalWork(max_steps=dict(enumerate(q.TAU.tolist())))
    found = q.final(build(), q.clients(tau=[20] * 3), local_work=work)
    assert found == approx(q.fixed_point(q.sgd_gains()), abs=1e-5)


def test_schedules_scale_the_rates_in_the_state():
    process = build(
        client_schedule=tff_fedopt.schedules.exp_decay(1, 0.5),
        server_schedule=tff_fedopt.schedules.warm_up(4),
    )
    state = process.initialize()
    hparams = process.get_hparams(state)
    hparams["client_work"]["learning_rate"], hparams["finalizer"]["learning_rate"] = 0.2, 2.0
    x = 0.0
    for r in range(3):
        x -= 2.0 * (r + 1) / 4 * q.P @ (q.sgd_gains(rate=0.2 * 0.5**r) * (x - q.E))
    assert q.final(process, rounds=3, state=process.set_hparams(state, hparams)) == approx(
        x, abs=1e-5
    )
