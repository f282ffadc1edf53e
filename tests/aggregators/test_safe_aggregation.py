"""Robust, compressed and private means, and the cohorts that they are taken over."""

import dataclasses
import json

import dp_accounting
import helpers
import numpy as np
import pytest
import quadratics as q
import tensorflow as tf
import tensorflow_federated as tff
from helpers import layers
from pytest import approx

import tff_fedopt
from tff_fedopt import InputError, Sampling, aggregators

WIDTH = 20_000


def wide_model():
    layer = layers.Dense(1, use_bias=False, kernel_initializer="zeros", input_shape=(WIDTH,))
    spec = tf.TensorSpec([None, WIDTH]), tf.TensorSpec([None, 1])
    return tff.learning.models.from_keras_model(tf.keras.Sequential([layer]), q.HalfSquare(), spec)


def moving_by(update):
    """A client that takes `wide_model` from zero to `update`, in one step of rate 1."""
    return tff_fedopt.Batches.of((np.float32(update)[None], np.ones((1, 1), "f")), 1)


def after_a_round(aggregator, updates):
    process = tff_fedopt.build_fed_avg(
        wide_model, client_learning_rate=1.0, model_aggregator=aggregator
    )
    state, metrics = process.next(process.initialize(), list(map(moving_by, updates)))
    return state.global_model_weights.trainable[0].ravel(), metrics


def test_fixed_zeroing_and_clipping():
    small = np.full(WIDTH, WIDTH**-0.5)  # of norm 1
    factory = aggregators.robust(
        zeroing="fixed", zeroing_norm=1.0, clipping="fixed", clipping_norm=2.0
    )
    mean, _ = after_a_round(factory, [small, 5 * small, 1000 * small])
    assert mean == approx((1 + 2 + 0) / 3 * small, rel=1e-3)


def test_compression_is_unbiased_and_counted():
    update = np.random.default_rng(0).random(WIDTH)
    mean, metrics = after_a_round(
        aggregators.robust(zeroing="none", clipping="none", compression_bits=4), [update]
    )
    assert len(np.unique(mean)) == 16 and np.abs(mean - update).max() <= 1 / 15
    assert np.mean(mean - update) == approx(0, abs=1e-3)
    assert metrics["round"]["bytes_up"] == approx(
        WIDTH * 4 / 8 * 32 / 28, rel=0.01
    )  # 28 bits a word


@pytest.mark.parametrize("clients", [0, 3, 10])
def test_noise_has_the_stated_scale_whoever_comes(clients):
    noise, metrics = after_a_round(
        aggregators.private(1.5, 10, clipping_norm=0.2), [np.zeros(WIDTH)] * clients
    )
    assert noise.std() == approx(1.5 * 0.2 / 10, rel=0.03) and not metrics["round"]["rolled_back"]


def test_adaptive_clipping_works_for_ten_clients_and_pays_for_its_counts():
    noise, _ = after_a_round(aggregators.private(1.0, 10, clipping="adaptive"), [np.zeros(WIDTH)])
    count_noise = 1.0  # Andrew et al.: z^-2 = z_update^-2 + (2 count_noise)^-2
    assert noise.std() == approx((1 - (2 * count_noise) ** -2) ** -0.5 / 10, rel=0.03)


def test_one_clients_absence_moves_a_private_sum_by_one_clipping_norm_at_most():
    count, clip = 12, 0.01
    process = tff_fedopt.build_fed_avg(
        helpers.classifier(lambda: [layers.Dropout(0.5)]),
        client_learning_rate=0.1,
        model_aggregator=aggregators.private(1e-6, count, clipping_norm=clip),
    )

    def after(cohort):
        @dataclasses.dataclass(frozen=True)
        class Chosen(Sampling):
            def cohort(self, *_):
                return np.array(cohort)

        result = tff_fedopt.simulate(
            process,
            dict(enumerate(helpers.blobs([2] * count))),
            rounds=1,
            batch_size=1,
            sampling=Chosen("poisson", secret=False),
            local_work=tff_fedopt.LocalWork(max_epochs=4),
        )
        return np.concatenate([weight.ravel() for weight in result.model_weights.trainable])

    moved = np.linalg.norm(after(range(count)) - after(range(1, count))) * count / clip
    assert moved == approx(1, abs=0.01)


def test_noise_that_is_seeded_by_the_clock_is_refused():
    def tree_aggregation(seed):
        aggregator = tff.aggregators.DifferentiallyPrivateFactory.tree_aggregation(
            1.0, 3.0, 1.0, [tf.TensorSpec([WIDTH, 1])], noise_seed=seed
        )
        return tff_fedopt.build_fed_avg(
            wide_model, client_learning_rate=1.0, model_aggregator=aggregator
        )

    assert tree_aggregation(7).is_private
    with pytest.raises(InputError, match="by the clock"):
        tree_aggregation(None)


class OwnNoise(tff.aggregators.UnweightedMeanFactory):
    is_private = True


def test_a_factory_that_says_it_is_private_is_taken_so_inside_any_other():
    wrapped = tff.aggregators.clipping_factory(1.0, OwnNoise())
    with pytest.raises(InputError, match="would bypass the noise"):
        tff_fedopt.build_scaffold(wide_model, client_learning_rate=1.0, model_aggregator=wrapped)


def test_a_users_private_aggregator_runs_from_flags_on_secret_cohorts(tmp_path):
    (tmp_path / "own.py").write_text(
        "import tff_fedopt\ndef noisy(): return tff_fedopt.aggregators.private(0.1, 10)"
    )
    flags = {"task": "digits", "model": "linear", "algorithm": f"{tmp_path}/own.py:noisy"}
    with pytest.raises(InputError, match="Give --privacy=own"):
        helpers.train(tmp_path, total_rounds=1, **flags)
    runs = [helpers.train(tmp_path, name, total_rounds=8, privacy="own", **flags) for name in "ab"]
    sizes = [[row["client_work/clients/valid"] for row in helpers.metrics_of(run)] for run in runs]
    assert sizes[0] != sizes[1] and "privacy" not in helpers.summary_of(runs[0])


def test_the_private_divisor_stays_fixed():
    small = np.full(WIDTH, 1e-3)
    mean, _ = after_a_round(aggregators.private(1e-6, 10), [small, small, np.nan * small])
    assert mean == approx(2 / 10 * small, rel=0.01)


@pytest.mark.parametrize(
    ("build", "extra", "message"),
    [
        (tff_fedopt.build_fed_avg, lambda: [layers.BatchNormalization()], "BatchNorm's statistics"),
        (tff_fedopt.build_fed_nova, list, "normaliser"),
    ],
)
def test_what_would_bypass_the_noise_is_refused(build, extra, message):
    with pytest.raises(InputError, match=f"{message}.*would bypass the noise"):
        build(
            helpers.classifier(extra),
            client_learning_rate=0.1,
            model_aggregator=tff.learning.dp_aggregator(1.0, 100),
        )


def test_a_private_run_reports_epsilon_meets_its_assumption_and_is_unpredictable(tmp_path):
    flags = {
        "task": "digits",
        "privacy": "dp",
        "total_rounds": 300,
        "rounds_per_eval": 300,
        "client_dropout": 0.0,
    }
    runs = [helpers.train(tmp_path, name, **flags) for name in ("one", "two")]
    summaries = [json.loads((run / "summary.json").read_text()) for run in runs]
    accountant = dp_accounting.rdp.RdpAccountant()
    event = dp_accounting.PoissonSampledDpEvent(10 / 30, dp_accounting.GaussianDpEvent(1.0))
    assert summaries[0]["privacy"]["epsilon"] == approx(
        accountant.compose(event, 300).get_epsilon(1e-5)
    )
    sizes = [
        [
            int(row["client_work/clients/valid"])
            for row in helpers.read_rows(run / "experiment.metrics.csv")[1:-1]
        ]
        for run in runs
    ]
    # Binomial(30, 1/3); the margins are over six standard errors.
    assert np.mean(sizes) == approx(10, abs=0.7) and np.var(sizes) == approx(30 * 2 / 9, abs=2.5)
    assert sizes[0] != sizes[1]
    with pytest.raises(InputError, match="Poisson sampling"):
        helpers.train(tmp_path, "fixed", **flags, sampling="uniform")


def test_the_seed_decides_rounding_but_not_private_noise():
    def twice(aggregator, **options):
        process = tff_fedopt.build_fed_avg(
            wide_model, client_learning_rate=1e-4, model_aggregator=aggregator
        )
        clients = {0: moving_by(np.linspace(0, 1, WIDTH))}
        return np.array_equal(
            *(
                tff_fedopt.simulate(process, clients, rounds=2, **options).model_weights.trainable
                for _ in range(2)
            )
        )

    assert twice(aggregators.robust(compression_bits=2))
    assert not twice(aggregators.private(1.0, 1))
    assert not twice(aggregators.private(1.0, 1), sampling=Sampling("poisson"))
    assert twice(aggregators.private(1.0, 1), sampling=Sampling("poisson", secret=False))


def draws(sampling, size, rounds=2000):
    sizes = np.array([1, 2, 3, 4, 0, 10])
    return [sampling.cohort(6, size, 0, number, lambda: sizes) for number in range(1, rounds + 1)]


def test_sampling_by_size_with_dropout_and_in_turns():
    by_size = np.bincount(np.concatenate(draws(Sampling("size"), 1)))
    assert by_size / 2000 == approx(np.array([1, 2, 3, 4, 0, 10]) / 20, abs=0.03)
    assert np.mean([len(cohort) for cohort in draws(Sampling(dropout=0.25), 4)]) == approx(
        3, abs=0.07
    )
    turns = [sorted(cohort) for cohort in draws(Sampling(groups=3, rounds_per_turn=2), 2, 7)]
    assert turns == [[0, 1]] * 2 + [[2, 3]] * 2 + [[4, 5]] * 2 + [[0, 1]]


def test_rounds_that_nobody_comes_to_are_not_divergence():
    process = tff_fedopt.build_scaffold(q.model_fn, client_learning_rate=q.RATE)
    sampling = Sampling("size", dropout=0.8)
    assert q.final(process, rounds=1500, clients_per_round=1, sampling=sampling) == approx(
        q.optimum(), abs=1e-3
    )


class EveryTenthScaled(tff.aggregators.WeightedAggregationFactory):
    """Multiplies the updates of the clients that `is_attacker` picks by their weight."""

    def __init__(self, inner, is_attacker):
        self.inner, self.is_attacker = inner, is_attacker

    def create(self, value_type, weight_type):
        inner = self.inner.create(value_type, weight_type)

        @tff.tensorflow.computation(value_type, weight_type)
        def attack(update, weight):
            return [tensor * tf.where(self.is_attacker(weight), 1000.0, 1.0) for tensor in update]

        @tff.federated_computation(*inner.next.type_signature.parameter)
        def next_fn(state, update, weight):
            return inner.next(state, tff.federated_map(attack, (update, weight)), weight)

        return tff.templates.AggregationProcess(inner.initialize, next_fn)


def test_the_robust_mean_survives_one_client_in_ten_scaling_its_update(real_data):
    from tff_fedopt.experiment.assembly.experiment import model_fn_for

    task = helpers.load_task(
        task="emnist_character",
        data_dir=real_data,
        emnist_character_model_id="logistic",
        emnist_character_only_digits=True,
    )
    # Every tenth writer is marked by an odd number of examples.
    usable = [c for c in range(len(task.train)) if task.train.sizes[c] > 50]
    clients = {c: task.train.examples(c, 49 if n % 10 == 0 else 50) for n, c in enumerate(usable)}
    test = [tff_fedopt.Batches.of(task.test.examples(c), 100) for c in range(len(task.test))]
    evaluate = tff_fedopt.build_fed_eval(model_fn_for(task))

    def accuracy(aggregator):
        process = tff_fedopt.build_fed_avg(
            model_fn_for(task), client_learning_rate=0.01, model_aggregator=aggregator
        )
        weights = tff_fedopt.simulate(
            process, clients, rounds=150, clients_per_round=20, batch_size=10
        ).model_weights
        return float(evaluate(weights, test).metrics["accuracy"])

    def attacked(inner):
        return accuracy(EveryTenthScaled(inner, lambda weight: tf.equal(weight % 2, 1)))

    clean, plain, robust = (
        accuracy(None),
        attacked(tff.aggregators.MeanFactory()),
        attacked(aggregators.robust()),
    )
    print(f"clean {clean:.3f}, plain mean {plain:.3f}, robust {robust:.3f}")
    # The attacked run is erratic: rounding alone moves its last accuracy by tenths.
    assert plain < clean - 0.1 and robust > clean - 0.03
