"""Every draw follows a seed, with the distribution of TensorFlow's own op; or is refused."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical, layers

import tff_fedopt
from tff_fedopt.backends import contexts

local, ops = tff.tensorflow.computation, tf.raw_ops
CLASSES, SAMPLED, EVERY_CLASS = 6, 3, np.arange(6)[:, None]
LOG_UNIFORM = np.diff(np.log(np.arange(1, 8))) / np.log(7)
SAMPLERS = {
    "uniform": (tf.random.uniform_candidate_sampler, {}, np.full(6, 1 / 6)),
    "log_uniform": (tf.random.log_uniform_candidate_sampler, {}, LOG_UNIFORM),
    "unigram": (
        tf.random.fixed_unigram_candidate_sampler,
        {"unigrams": [1, 4, 9, 1, 9], "distortion": 0.5, "num_reserved_ids": 1},
        np.array([0, 1, 2, 3, 1, 3]) / 10,
    ),
}


def at_clients(function, arguments, seed=0):
    computation = tff.federated_computation(
        lambda x: tff.federated_map(local(function, np.int32), x),
        tff.FederatedType(np.int32, tff.CLIENTS),
    )
    return contexts.create_context("threads", seed=seed).invoke(computation, list(arguments))


def by_rejection(rng, chances):
    """The first different draws, and how many draws it took."""
    drawn = rng.choice(CLASSES, 99, p=chances)
    firsts = np.sort(np.unique(drawn, return_index=True)[1])[:SAMPLED]
    return drawn[firsts], firsts[-1] + 1


@pytest.mark.parametrize(
    ("name", "unique"),
    [("uniform", False), ("log_uniform", False), ("log_uniform", True), ("unigram", True)],
)
def test_a_sampler_has_its_distribution_and_expected_counts(name, unique):
    sampler, options, chances = SAMPLERS[name]

    def draws(_):
        def one(_):
            return tuple(sampler(EVERY_CLASS, 1, SAMPLED, unique, CLASSES, **options))

        dtypes = tf.int64, tf.float32, tf.float32
        return tf.function(
            lambda: tf.map_fn(one, tf.range(1500), fn_output_signature=dtypes), autograph=False
        )()

    ((ids, counts, own_counts),) = at_clients(draws, [0])
    assert_identical(own_counts, np.take_along_axis(counts[..., 0], ids, 1))
    right_ids, right_counts = chances * SAMPLED, chances * SAMPLED
    if unique:
        rng = np.random.default_rng(0)
        chosen, tries = map(np.array, zip(*(by_rejection(rng, chances) for _ in ids), strict=True))
        right_ids = np.bincount(chosen.ravel()) / len(ids)
        at_least_once = 1 - (1 - chances) ** tries[:, None]
        right_counts = np.where(tries[:, None] == SAMPLED, right_counts, at_least_once).mean(0)
        assert all(len(set(own)) == SAMPLED for own in ids)
    np.testing.assert_allclose(np.bincount(ids.ravel()) / len(ids), right_ids, atol=0.06)
    np.testing.assert_allclose(counts[..., 0].mean(0), right_counts, 0.025 if unique else 1e-4)


def test_less_common_draws_follow_the_seed_and_differ_by_client():
    def draw(_):
        image, boxes = [900, 900, 3], tf.zeros([1, 0, 4])
        return [
            tf.random.log_uniform_candidate_sampler([[0]], 1, 9, True, 10**6)[0],
            tf.random.Generator.from_non_deterministic_state().normal([]),
            tf.data.Dataset.range(20).shuffle(20).batch(20).get_single_element(),
            tf.image.sample_distorted_bounding_box(
                image, boxes, use_image_if_no_bounding_boxes=True
            )[1],
            ops.ParameterizedTruncatedNormal(
                shape=[2, 50], means=[0.0, 9], stdevs=1.0, minvals=[0.0, 8], maxvals=[1.0, 9]
            ),
        ]

    (first, second), again, (other, _) = (at_clients(draw, [0, 0], seed) for seed in (1, 1, 2))
    assert_identical([first, second], again)
    for own, *others in zip(first, second, other, strict=True):
        assert not any(np.array_equal(own, theirs) for theirs in others)
    assert_identical(np.floor(first[-1]), np.repeat([[0], [8]], 50, 1))


def test_a_seeded_generator_draws_what_it_does_eagerly():
    def draw(seed):
        generator = tf.random.Generator.from_seed(seed)
        about_to_carry = tf.random.Generator.from_state([-300, 5, 7], "philox")

        @tf.function
        def run():
            total = generator.normal([3])
            for _ in tf.range(3):
                total += generator.uniform([3]) * about_to_carry.normal([])
            return total, generator.binomial([2], 50.0, 0.5), generator.normal([])

        return run()

    seeds = [1, 1, 2]
    assert_close(at_clients(draw, seeds), [draw(tf.constant(seed)) for seed in seeds])


class Noisy(layers.Layer):
    """Sampled softmax, plus a weight whose gradient is what a generator draws."""

    def build(self, _):
        self.generator = tf.random.Generator.from_seed(1)
        self.w = self.add_weight("w", (), initializer="zeros")
        self.table = self.add_weight("table", (9, 2))

    def call(self, x):
        labels = tf.cast(x[:, :1], tf.int64)
        losses = tf.nn.sampled_softmax_loss(self.table, tf.zeros(9), labels, x / 9, 4, 9)
        return losses[:, None] + 99 + self.w * self.generator.normal([])


def noisy_model():
    model = tf.keras.Sequential([layers.Input((2,)), Noisy()])
    spec = tf.TensorSpec([None, 2]), tf.TensorSpec([None, 1])
    return tff.learning.models.from_keras_model(model, tf.keras.losses.MeanAbsoluteError(), spec)


@pytest.fixture(scope="module")
def process():
    return tff_fedopt.build_fed_avg(noisy_model, client_learning_rate=1.0)


def test_a_models_generator_differs_by_client_in_any_computation():
    def gradient(_):
        model = noisy_model()
        with tf.GradientTape() as tape:
            loss = model.forward_pass((tf.zeros([1, 2]), tf.zeros([1, 1]))).loss
        return tape.gradient(loss, model.trainable_variables[0])

    assert len(set(at_clients(gradient, [0, 0]))) == 2


def test_a_models_generator_differs_by_client_and_round(process):
    data = tff_fedopt.Batches.of((np.zeros((1, 2), "f"), np.zeros((1, 1), "f")), 1)

    start, keys = process.initialize(), tff.framework.get_context_stack().current.keys

    def after(state, round_number, cohort_size):
        with keys.of_round(0, round_number):
            state = process.next(state, [data] * cohort_size).state
        return state, state.global_model_weights.trainable[0]

    state, step = after(start, 1, 1)
    assert step == after(start, 1, 1)[1] != pytest.approx(after(start, 1, 2)[1], abs=1e-3)
    assert after(state, 2, 1)[1] != pytest.approx(2 * step, abs=1e-3)


def in_a_dataset(function):
    return lambda x: tf.data.Dataset.from_tensors(x).map(function).get_single_element()


def learned(_):
    return tf.random.learned_unigram_candidate_sampler([[0]], 1, 2, True, 9)[0]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (learned, "LearnedUnigramCandidateSampler"),
        (in_a_dataset(learned), "LearnedUnigramCandidateSampler"),
        (lambda _: ops.StageSize(dtypes=[tf.int32]), "StageSize"),
        (lambda _: tf.nn.fractional_max_pool(tf.ones([1, 4, 4, 1]), 1.5)[0], "FractionalMaxPool"),
        (lambda _: tf.random.uniform_candidate_sampler([[0]], 1, 3, True, 2)[0], "3 of 2 classes"),
    ],
)
def test_hidden_state_is_refused_by_name(function, name):
    with pytest.raises(tff_fedopt.InputError, match=name):
        at_clients(function, [0])


def test_sampled_softmax_trains_alike_on_both_backends(process):
    x = np.random.default_rng(0).integers(9, size=(8, 2)).astype("f")
    data = [tff_fedopt.Batches.of((own, 0 * own[:, :1]), 3) for own in (x[:7], x[7:])]
    start, ends = process.initialize(), []
    for backend in ("threads", "xla"):
        with contexts.using(backend):
            ends.append(process.next(start, data).state.global_model_weights)
    assert_close(*ends)
    assert np.abs(ends[0].trainable[1] - start.global_model_weights.trainable[1]).max() > 0.05
