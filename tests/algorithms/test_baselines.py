"""FedDyn, FedExP, the median and the trimmed mean, against their rules in NumPy and SciPy."""

import numpy as np
import pytest
import quadratics as q
import scipy.stats
import tensorflow_federated as tff
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import tff_fedopt
from tff_fedopt import InputError, aggregators


def test_feddyn_follows_the_paper_under_sampling_and_ends_at_the_true_optimum():
    alpha = 0.5
    process = tff_fedopt.build_fed_dyn(q.model_fn, client_learning_rate=q.RATE, alpha=alpha)
    result = tff_fedopt.simulate(process, q.clients(), rounds=6, clients_per_round=2)
    x, h, own = 0.0, 0.0, np.zeros(3)
    for cohort in result.cohorts:
        ends = []
        for i in cohort:
            y = x
            for _ in range(q.TAU[i]):
                y -= q.RATE * (q.H[i] * (y - q.E[i]) - own[i] + alpha * (y - x))
            own[i] -= alpha * (y - x)
            h -= alpha * q.P[i] * (y - x)
            ends.append(y)
        x = np.average(ends, weights=q.P[cohort]) - h / alpha
    assert q.position(result.state) == approx(x, rel=1e-5)
    assert q.final(process, rounds=400) == approx(q.optimum(), abs=1e-3)
    assert abs(q.fixed_point(q.sgd_gains()) - q.optimum()) > 0.5  # where FedAvg ends
    traffic = result.metrics[0]["round"]
    assert (traffic["bytes_down"], traffic["bytes_up"]) == (2 * 4, 2 * 4)


def test_fedexp_extrapolates_and_reports_the_mean_of_its_last_two_models():
    process = tff_fedopt.build_fed_exp(q.model_fn, client_learning_rate=q.RATE, epsilon=0.05)
    result = tff_fedopt.simulate(process, q.clients(), rounds=5)
    xs, factors = [0.0], []
    for _ in range(5):
        updates = q.sgd_gains() * (xs[-1] - q.E)
        mean = q.P @ updates
        factors.append(max(1, q.P @ updates**2 / (2 * (mean**2 + 3 * 0.05))))
        xs.append(xs[-1] - factors[-1] * mean)
    assert max(factors) > 1.05
    assert [m["aggregator"]["factor"] for m in result.metrics] == approx(factors, rel=1e-4)
    assert q.position(result.state) == approx(xs[-1], rel=1e-5)
    for weights in result.model_weights, process.get_model_weights(result.state):
        assert weights.trainable[0].item() == approx(np.mean(xs[-2:]), rel=1e-5)
    state = process.set_model_weights(result.state, ([np.full((1, 1), 7, "f")], []))
    assert process.get_model_weights(state).trainable[0].item() == 7


def test_fedexp_refuses_a_private_mean():
    with pytest.raises(InputError, match="would bypass the noise"):
        private = aggregators.private(1.0, 3)
        tff_fedopt.build_fed_exp(q.model_fn, client_learning_rate=0.1, model_aggregator=private)


@pytest.mark.parametrize("fraction", [0.2, 0.5])
def test_trimming_equals_scipy_without_the_clients_that_were_left_out(fraction):
    types = tff.to_type([tff.TensorType(np.float32, [2, 3])]), tff.TensorType(np.float32)
    process = aggregators.TrimmedMeanFactory(fraction).create(*types)

    @given(st.lists(st.sampled_from([0.0, 1.0, 30.0]), max_size=12))
    def check(weights):
        values = np.random.default_rng(len(weights)).normal(size=(len(weights), 2, 3)).astype("f")
        kept = values[np.flatnonzero(weights)]
        expected = np.zeros((2, 3))
        if len(kept):
            expected = np.median(kept, 0) if fraction == 0.5 else scipy.stats.trim_mean(kept, 0.2)
        (actual,) = process.next((), [[value] for value in values], weights).result
        np.testing.assert_allclose(actual, expected, atol=1e-6)

    check()


def test_the_median_ends_at_the_middle_clients_optimum():
    median = aggregators.TrimmedMeanFactory(0.5)
    process = tff_fedopt.build_fed_avg(
        q.model_fn, client_learning_rate=q.RATE, model_aggregator=median
    )
    assert q.final(process, rounds=60) == approx(np.median(q.E), abs=1e-4)
