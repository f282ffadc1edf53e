"""Loops that change some rows of a large matrix, which the CPU backend then does not copy."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical, layers
from hypothesis import given, settings
from hypothesis import strategies as st

import tff_fedopt
from tff_fedopt.graphs import editing, sparse_rows
from tff_fedopt.models import objectives, tags

HEIGHT, WIDTH, STEPS, ENTRIES = 11, 19, 3, 6
MATRIX = tff.TensorType(np.float32, [HEIGHT, WIDTH])
EVERY_MATRIX_IS_LARGE = mock.patch.object(sparse_rows, "_LARGE", 0)


def kept_apart(function):
    """The result, and how many matrices were held as changes."""
    with (
        EVERY_MATRIX_IS_LARGE,
        mock.patch.object(
            editing.Loop, "carry_also", autospec=True, side_effect=editing.Loop.carry_also
        ) as carry,
    ):
        return function(), carry.call_count // 2


def bag_product(matrix, rows):
    places = tf.stack([tf.range(ENTRIES, dtype=tf.int64) // 2, tf.cast(rows, tf.int64)], 1)
    bags = tf.SparseTensor(places, tf.linspace(0.5, 1.0, ENTRIES), [ENTRIES, HEIGHT])
    return tf.sparse.sparse_dense_matmul(bags, matrix)


READS = [tf.gather, bag_product, lambda m, rows: tf.gather(m, tf.stack([rows, rows[::-1]]))[1]]
VALUES = [
    lambda read: read,
    lambda read: 0.3 * tf.tanh(read),
    lambda read: tf.gather(tf.sin(read), [0, 0, 2, 1, 2, 0]) * read[:, :1] * 0.2,
    lambda read: read[:, :1] * tf.cos(read[:1]),
    lambda read: read * tf.cos(read[0]),
]


def looped(step, finish):
    """A program over two matrices and each step's rows. Run eagerly, it is its own reference."""

    def program(a, b, rows):
        def body(index, a, b):
            return index + 1, *step(a, b, tf.gather(rows, index))

        _, *after = tf.while_loop(lambda index, *_: index < STEPS, body, (0, a, b))
        return [finish(old, new) for old, new in zip((a, b), after, strict=True)]

    rows_type = tff.TensorType(np.int32, [STEPS, None])
    return program, tff.tensorflow.computation(program, MATRIX, MATRIX, rows_type)


def moved(before, after):
    rows = tf.constant([3, 0, 3, *range(HEIGHT)])
    return tf.gather(before, rows) - tf.gather(after, rows)


def subtracted(matrix, rows, values):
    return tf.tensor_scatter_nd_sub(matrix, rows[:, None], values)


def arguments(rng, entries=ENTRIES):
    matrices = rng.normal(size=(2, HEIGHT, WIDTH)).astype("f")
    return *matrices, rng.integers(HEIGHT, size=(STEPS, entries), dtype=np.int32)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(READS), st.sampled_from(VALUES)), min_size=2, max_size=2))
def test_two_matrices_that_change_each_other_end_as_they_do_eagerly(ways):
    def step(a, b, rows):
        from_a, from_b = (make(read(m, rows)) for m, (read, make) in zip((a, b), ways, strict=True))
        return subtracted(a, rows[::-1], from_b), subtracted(b, rows, from_a)

    program, computation = looped(step, moved)
    first, second = (arguments(np.random.default_rng(seed)) for seed in (0, 1))
    untouched = [array.copy() for array in first]
    results, count = kept_apart(lambda: [computation(*first), computation(*second)])
    assert count == 2
    assert_close(results, [program(*first), program(*second)], 1e-4)
    assert_identical(first, untouched)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize(
    ("matrix", "expected"),
    [(lambda a, b: a - 0.3 * (b * 2), 1), (lambda a, b: a - b[0], 0), (lambda a, b: a * b, 0)],
)
def test_rows_are_read_before_the_arithmetic_that_is_linear(read, matrix, expected):
    def step(a, b, rows):
        return subtracted(a, rows, tf.tanh(read(matrix(a, b), rows))), b

    program, computation = looped(step, moved)
    given = arguments(np.random.default_rng(0))
    result, count = kept_apart(lambda: computation(*given))
    assert count == expected
    assert_close(result, program(*map(tf.constant, given)))


def plain_step(a, b, rows):
    return subtracted(a, rows, tf.gather(b, rows)), subtracted(b, rows, tf.gather(a, rows) / 2)


@pytest.mark.parametrize(
    ("step", "finish", "expected"),
    [
        (plain_step, lambda before, after: after, 0),
        (plain_step, lambda before, after: moved(after, before), 0),
        (plain_step, lambda before, after: moved(2 * before, after), 0),
        (plain_step, lambda before, after: moved(before, after) + tf.reduce_sum(after), 0),
        (lambda a, b, rows: plain_step(a, b + tf.reduce_mean(a), rows), moved, 0),
        (
            lambda a, b, rows: (
                tf.tensor_scatter_nd_add(a, rows[:, None], tf.sin(tf.gather(a, rows))),
                subtracted(b, rows, tf.gather(a, rows)),
            ),
            moved,
            1,
        ),
    ],
)
def test_a_matrix_with_any_other_use_is_left_whole(step, finish, expected):
    program, computation = looped(step, finish)
    given = arguments(np.random.default_rng(0))
    result, count = kept_apart(lambda: computation(*given))
    assert count == expected
    assert_close(result, program(*given), 1e-4)


@pytest.mark.parametrize(("finish", "expected"), [(moved, 2), (tf.subtract, 0)])
def test_steps_without_rows_change_nothing_and_a_row_out_of_range_fails(finish, expected):
    def step(a, b, rows):
        ones = tf.ones([tf.size(rows), WIDTH])
        return subtracted(a, rows, ones), subtracted(b, rows, ones)

    _, computation = looped(step, finish)
    a, b, rows = arguments(np.random.default_rng(0))
    result, count = kept_apart(lambda: computation(a, b, rows[:, :0]))
    assert count == expected and not np.any(result)
    for row in (-1, HEIGHT):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"{row} is not in"):
            computation(a, b, np.full_like(rows, row))


def test_a_sum_of_scattered_rows_refuses_one_out_of_range():
    @tff.tensorflow.computation(tff.TensorType(np.bool_, [HEIGHT + 1]))
    def ones_at(marks):
        places = tf.where(marks)
        return tf.scatter_nd(places, tf.ones([tf.shape(places)[0], WIDTH]), [HEIGHT, WIDTH])

    marks_type = tff.FederatedType(ones_at.type_signature.parameter, tff.CLIENTS)
    total = tff.federated_computation(
        lambda marks: tff.federated_sum(tff.federated_map(ones_at, marks)), marks_type
    )
    rows = np.arange(HEIGHT + 1)
    with EVERY_MATRIX_IS_LARGE:
        assert total([rows < 2, rows == 1, rows < 0])[:3, -1].tolist() == [1, 2, 0]
        with pytest.raises(IndexError, match="do not fit"):
            total([rows > 5])


def embedding_task(rng):
    """Its dense layer is large enough for TensorFlow's other executor."""

    def build():
        front = [layers.Input((4,), dtype=tf.int64), layers.Embedding(30, 100), layers.Flatten()]
        return tf.keras.Sequential([*front, layers.Dense(300, "tanh"), layers.Dense(3)])

    words = [rng.integers(30, size=(size, 4)) for size in (9, 1, 20)]
    return objectives.classifier(build), [(x, x[:, 0] % 3) for x in words]


def tag_task(rng):
    def client(size):
        bag = (
            rng.integers(30, size=(size, 5), dtype=np.int32),
            rng.integers(3, size=(size, 5)).astype("f"),
        )
        return bag, rng.integers(2, size=(size, 7)).astype("f")

    return tags.tag_predictor(30, 7), [client(size) for size in (9, 1, 20)]


@pytest.mark.parametrize("task", [embedding_task, tag_task])
def test_training_is_the_same_on_any_threads_and_leaves_out_a_client_that_diverges(task):
    model, arrays = task(np.random.default_rng(0))
    clients = [tff_fedopt.Batches.of(pair, 4) for pair in arrays]
    if task is tag_task:
        clients.append(tff_fedopt.Batches.of((arrays[0][0], arrays[0][1] + np.float32("inf")), 4))

    def model_fn():
        return tff_fedopt.from_keras_model(model.build(), model.loss(), clients[0].element_spec)

    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)

    def trained(threads):
        tff_fedopt.set_execution_context("threads", threads=threads)
        return tuple(process.next(process.next(process.initialize(), clients).state, clients))

    (one, three), count = kept_apart(lambda: [trained(1), trained(3)])
    assert count == 2
    assert_identical(one, three)
    assert_close(one, trained(2))
    assert one[1]["client_work"]["clients"]["non_finite"] == len(clients) - 3


def test_an_embedding_of_a_quarter_gigabyte_trains_in_its_clients_rows_alone():
    words = np.array([[3, 999_999], [500_000, 3]])
    client = tff_fedopt.Batches.of((words, np.array([0, 1])), 1)

    def model_fn():
        front = [layers.Input((2,), dtype=tf.int64), layers.Embedding(10**6, 64), layers.Flatten()]
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential([*front, layers.Dense(2)]), loss, client.element_spec
        )

    process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)
    state = process.initialize()
    before, after = (
        s.global_model_weights.trainable[0] for s in (state, process.next(state, [client]).state)
    )
    assert np.flatnonzero((before != after).any(1)).tolist() == [3, 500_000, 999_999]
