"""The CPU backend as a general TFF execution context."""

import asyncio
import collections
import threading
import time
from unittest import mock

import helpers
import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close, assert_identical, layers
from hypothesis import given, settings
from hypothesis import strategies as st

import tff_fedopt
from tff_fedopt.backends import contexts
from tff_fedopt.backends.threads.cohort import Workers
from tff_fedopt.backends.threads.rewrites import fusion

local, stock_sgd = tff.tensorflow.computation, tff.learning.optimizers.build_sgdm
DATA = helpers.datasets(helpers.blobs())


def at_clients(member):
    return tff.FederatedType(member, tff.CLIENTS)


def on(backend, function, **options):
    with tff.framework.get_context_stack().install(contexts.create_context(backend, **options)):
        return function()


def two_rounds(process):
    state = process.next(process.initialize(), DATA).state
    return tuple(process.next(state, DATA[:3]))


def batchnorm_model():
    return helpers.classifier(lambda: [layers.BatchNormalization(), layers.Dropout(0.3)])()


def test_our_algorithms_agree_with_the_stock_runtime():
    process = tff_fedopt.build_scaffold(
        batchnorm_model,
        option=1,
        client_learning_rate=0.05,
        client_momentum=0.5,
        proximal_strength=0.1,
        model_aggregator=tff_fedopt.aggregators.FedNovaFactory(tff.learning.robust_aggregator()),
        server_optimizer=tff_fedopt.optimizers.adam(0.05, epsilon=1e-2),
    )
    clients = dict(enumerate(helpers.blobs((30, 7, 0, 18))))
    results = [
        tff_fedopt.simulate(
            process, clients, rounds=3, clients_per_round=3, batch_size=8, backend=b
        )
        for b in ("threads", "stock")
    ]
    assert_close(*[(result.state, result.metrics) for result in results], 1e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda m: tff_fedopt.build_fed_yogi(m, client_learning_rate=0.1, epsilon=1e-3),
        lambda m: tff.learning.algorithms.build_weighted_fed_avg(
            m,
            stock_sgd(0.1, 0.5),
            tff.learning.optimizers.build_adam(0.01, epsilon=1e-3),
            model_aggregator=tff.learning.robust_aggregator(),
        ),
        lambda m: tff.learning.algorithms.build_unweighted_fed_prox(
            m,
            0.1,
            stock_sgd(0.1),
            loop_implementation=tff.learning.LoopImplementation.DATASET_ITERATOR,
        ),
        lambda m: tff.learning.algorithms.build_weighted_mime_lite(m, stock_sgd(0.1, 0.5)),
        lambda m: tff.learning.algorithms.build_fed_sgd(m),
        lambda m: tff.learning.algorithms.build_fed_eval(m),
    ],
    ids=["ours", "fed_avg", "fed_prox with iterators", "mime_lite", "fed_sgd", "fed_eval"],
)
def test_learning_processes_agree_with_the_stock_runtime(build):
    process = build(helpers.classifier())
    assert_close(*(on(backend, lambda: two_rounds(process)) for backend in ("threads", "stock")))


def test_fedavg_equals_tffs_on_a_recurrent_model():
    def model_fn():
        stack = [
            layers.Input((None,), dtype=tf.int64),
            layers.Embedding(7, 3, mask_zero=True),
            layers.GRU(4),
            layers.Dense(2, "swish"),
        ]
        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential(stack), loss, data[0].element_spec
        )

    sentences = tf.data.Dataset.range(1, 7).map(lambda n: (tf.range(n) + 1, n % 2))
    data = [sentences.padded_batch(2), sentences.skip(3).padded_batch(2)]
    ours = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.5)
    theirs = tff.learning.algorithms.build_weighted_fed_avg(model_fn, stock_sgd(0.5))
    state = theirs.initialize()
    expected = on("stock", lambda: theirs.next(state, data)).state.global_model_weights
    found = ours.next(ours.set_model_weights(ours.initialize(), state.global_model_weights), data)
    assert_close(found.state.global_model_weights, expected)
    assert_close(theirs.next(state, data).state.global_model_weights, expected)


def test_results_do_not_depend_on_the_number_of_threads():
    def convolution():
        return [
            layers.Reshape((2, 2, 2)),
            layers.Conv2D(4, 2),
            layers.Dropout(0.5),
            layers.Flatten(),
        ]

    ours = tff_fedopt.build_fed_adam(helpers.classifier(convolution), client_learning_rate=0.1)
    theirs = tff.learning.algorithms.build_weighted_fed_avg(batchnorm_model, stock_sgd(0.1))
    for process in (ours, theirs):
        runs = [on("threads", lambda p=process: two_rounds(p), threads=n, seed=1) for n in (1, 3)]
        assert_identical(*runs)


def test_unseeded_randomness_differs_by_client_call_and_context():
    noise = local(lambda _: tf.random.normal([]), np.int32)
    draw = tff.federated_computation(lambda x: tff.federated_map(noise, x), at_clients(np.int32))
    draws = [on("threads", lambda: draw([0] * 500) + draw([0] * 500)) for _ in range(2)]
    assert len(set(draws[0] + draws[1])) > 1990
    assert np.std(draws) == pytest.approx(1, abs=0.06)


def test_federated_and_sequence_intrinsics():
    double, add = local(lambda x: 2 * x, np.int32), local(lambda a, b: a + b, np.int32, np.int32)

    @tff.federated_computation(
        at_clients(np.int32), at_clients(np.float32), tff.SequenceType(np.int32)
    )
    def compute(numbers, amounts, sequence):
        total = tff.federated_sum(numbers)
        return collections.OrderedDict(
            low=tff.federated_min(numbers),
            high=tff.federated_max(amounts),
            mean=tff.federated_mean(amounts, amounts),
            secure=tff.federated_secure_sum(numbers, 10),
            second_pass=tff.federated_map(add, (numbers, tff.federated_broadcast(total))),
            mapped=tff.sequence_sum(tff.sequence_map(double, sequence)),
            reduced=tff.sequence_reduce(sequence, 100, add),
        )

    assert compute([3, 1, 2], [1.0, 1.0, 2.0], [1, 2, 3]) == {
        "low": 1,
        "high": 2,
        "mean": 1.5,
        "secure": 6,
        "second_pass": [9, 7, 8],
        "mapped": 12,
        "reduced": 106,
    }


def test_federated_select_and_sequences_as_results():
    pick = local(lambda table, key: table[key], tff.TensorType(np.float32, [4]), np.int32)

    @tff.federated_computation(at_clients(tff.TensorType(np.int32, [2])))
    def select(keys):
        table = tff.federated_eval(local(lambda: tf.constant([5.0, 6.0, 7.0, 8.0])), tff.SERVER)
        return tff.federated_select(keys, tff.federated_value(4, tff.SERVER), table, pick)

    assert [list(d.as_numpy_iterator()) for d in select([[3, 0], [1, 1]])] == [[8, 5], [6, 6]]


@pytest.mark.parametrize("breaks", [False, True])
def test_python_loops_with_tables_and_variables(breaks):
    @local(tff.SequenceType(np.str_))
    def count(words):
        initializer = tf.lookup.KeyValueTensorInitializer(["a", "b"], [0, 1])
        table, counts = tf.lookup.StaticHashTable(initializer, 2), tf.Variable([0, 0, 0])

        @tf.function
        def run():
            seen = 0
            for word in words.take(4):
                counts.scatter_add(tf.IndexedSlices([1], [table.lookup(word)]))
                seen += 1
            return counts + [seen, 0, 0]  # noqa: RUF005

        @tf.function
        def run_until_break():
            for word in words:
                counts.scatter_add(tf.IndexedSlices([1], [table.lookup(word)]))
                if tf.reduce_sum(counts) >= 4:
                    break
            return counts.read_value()

        return run_until_break() if breaks else run()

    endless = tf.data.Dataset.from_tensor_slices(["b", "c", "b"]).repeat()
    expected = on("stock", lambda: count(endless)).tolist()
    assert expected == [0 if breaks else 4, 3, 1]
    assert [count(endless).tolist() for _ in range(2)] == [expected] * 2


def test_datasets_keep_their_tables_generators_and_field_order():
    pair = collections.namedtuple("pair", "z a")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["x", "y"], [10, 20]), 0)
    words = tf.data.Dataset.from_generator(
        lambda: iter("xyy"), output_signature=tf.TensorSpec([], tf.string)
    )
    item_type = tff.to_type(pair(np.int32, np.int32))
    step = local(lambda total, item: total + item.z - item.a, np.int32, item_type)
    fold = tff.federated_computation(
        lambda s: tff.sequence_reduce(s, 0, step), tff.SequenceType(item_type)
    )
    assert fold(words.map(lambda word: pair(table.lookup(word), 1))) == 47


def test_a_failed_assertion_is_raised_and_the_context_goes_on():
    @local(np.int32)
    @tf.function
    def checked(x):
        if x < 0:
            tf.debugging.assert_positive(x, message="negative")
        return x

    run = tff.federated_computation(lambda x: tff.federated_map(checked, x), at_clients(np.int32))
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        run([1] * 30 + [-1] + [1] * 30)
    assert run([1, 2]) == [1, 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA[0], "a list with one"),
        ([DATA[0].unbatch()], "Expected batches of"),
        ([tff_fedopt.Batches.of((np.ones((2, 6)), np.ones(2, int)), 2)], "float64"),
    ],
)
def test_data_of_the_wrong_type_is_named(data, message):
    process = tff_fedopt.build_fed_avg(helpers.classifier(), client_learning_rate=0.1)
    with pytest.raises(TypeError, match=message):
        process.next(process.initialize(), data)


def test_values_are_neither_truncated_nor_shared():
    same = tff.federated_computation(lambda x: x, tff.TensorType(np.int32, [2]))
    with pytest.raises(TypeError, match="float64"):
        same([1.5, 2])
    argument = np.array([1, 2], np.int32)
    assert not np.shares_memory(same(argument), argument)


def test_it_runs_inside_an_event_loop_and_starts_no_process():
    process = tff_fedopt.build_fed_avg(helpers.classifier(), client_learning_rate=0.1)
    before = psutil.Process().children()

    async def inside():
        return two_rounds(process)

    assert_identical(asyncio.run(inside()), two_rounds(process))
    assert psutil.Process().children() == before


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(1, 4), st.booleans())
def test_workers_take_results_in_a_fixed_order_and_hold_few(costs, threads, in_order):
    taken, held, most, lock = [], set(), [0], threading.Lock()

    def work(client):
        with lock:
            held.add(client)
            most[0] = max(most[0], len(held))
        time.sleep(costs[client] ** 3 * 1e-4)
        return -client

    def take(client, result):
        taken.append((client, result))
        with lock:
            held.remove(client)

    Workers(threads).run(costs, work, take, in_order=in_order)
    order = range(len(costs)) if in_order else np.argsort(np.negative(costs), kind="stable")
    assert taken == [(client, -client) for client in order]
    assert most[0] <= 6 * threads


def test_client_results_and_general_aggregates_keep_the_clients_order():
    count = local(
        lambda total, batch: total + tf.size(batch), np.int32, tff.TensorType(np.int64, [None])
    )
    append = local(lambda digits, digit: 10 * digits + digit, np.int32, np.int32)
    batches = tff.SequenceType(tff.TensorType(np.int64, [None]))
    size_of = tff.federated_computation(lambda data: tff.sequence_reduce(data, 0, count), batches)

    def sizes(data):
        return tff.federated_map(size_of, data)

    def digits(data):
        return tff.federated_aggregate(sizes(data), 0, append, append, local(lambda x: x, np.int32))

    data = [tff_fedopt.Batches.of(np.arange(size), 2) for size in (2, 9, 1, 5)]
    assert tff.federated_computation(sizes, at_clients(batches))(data) == [2, 9, 1, 5]
    assert tff.federated_computation(digits, at_clients(batches))(data) == 2915


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_fusing_elementwise_ops_changes_only_rounding(seed):
    """A random graph, in a loop and after it, whose chains leave through norms and come back."""
    rng = np.random.default_rng(seed)
    rules = [
        lambda a, b: a - b,
        lambda a, b: a * 0.5 + b * 0.25,
        lambda a, b: a / (tf.sqrt(tf.abs(b)) + 1),
        lambda a, b: a / (1 + tf.norm(b)),
        lambda a, b: tf.tanh(a) * b[0],
    ]
    picks = rng.integers([len(rules), 4, 4], size=(12, 3))

    def step(*values):
        for rule, a, b in picks:
            values = (*values[1:], rules[rule](values[a], values[b]) * 0.9 + values[0] * 0.1)
        return values

    def program(values):
        return step(*tf.while_loop(lambda *_: True, step, values, maximum_iterations=2))

    arrays = list(rng.normal(size=(4, 5, 3)).astype("f"))
    computation = tff.tensorflow.computation(program, (tff.TensorType(np.float32, [5, 3]),) * 4)
    with (
        mock.patch.multiple(fusion, _WORK_IN_A_LOOP=0, _WORK_OUTSIDE=0),
        mock.patch.object(fusion, "_replace", wraps=fusion._replace) as replace,
    ):
        assert_close(computation(arrays), step(*step(*step(*arrays))), 1e-4)
    assert len({call.args[-1] for call in replace.call_args_list}) == 2  # the loop, and after it
