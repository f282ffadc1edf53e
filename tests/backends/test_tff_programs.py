"""Programs written for TFF alone: each intrinsic, and the kinds of computation in its tutorials."""

import asyncio
import collections
import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from helpers import assert_close
from tensorflow_federated.python.core.impl.compiler import intrinsic_defs

import tff_fedopt
from tff_fedopt.backends import contexts

local, federated, blocks = tff.tensorflow.computation, tff.federated_computation, tff.framework
INT, FLOAT = tff.TensorType(np.int32), tff.TensorType(np.float32)
KEYS, NUMBERS = tff.TensorType(np.int32, [2]), tff.SequenceType(np.int32)


def clients(member, all_equal=False):
    return tff.FederatedType(member, tff.CLIENTS, all_equal)


def server(member):
    return tff.FederatedType(member, tff.SERVER)


double, seven = local(lambda x: 2 * x, INT), local(lambda: 7)
append = local(lambda pair: 10 * pair[0] + pair[1], (INT, INT))
SOME, AMOUNTS = (clients(INT), [3, 1, 2]), (clients(FLOAT), [1.0, 1.0, 4.0])
TWO_FLOATS = [(FLOAT, 6.0), (FLOAT, 4.0)]
SELECTION = (
    [(clients(KEYS), [[3, 0], [1, 1]]), (server(INT), 3), (server(INT), 5), append],
    clients(NUMBERS),
    [[53, 50], [51, 51]],
)
# The arguments, each a computation or a type and a value; the result's type; the result.
INTRINSICS = {
    "federated_aggregate": ([SOME, (INT, 0), append, append, double], server(INT), 624),
    "federated_apply": ([double, (server(INT), 4)], server(INT), 8),
    "federated_broadcast": ([(server(INT), 4)], clients(INT, True), 4),
    "federated_eval_at_clients": ([seven], clients(INT), [7, 7]),
    "federated_eval_at_server": ([seven], server(INT), 7),
    "federated_map": ([double, SOME], clients(INT), [6, 2, 4]),
    "federated_map_all_equal": ([double, (clients(INT, True), 4)], clients(INT, True), 8),
    "federated_max": ([SOME], server(INT), 3),
    "federated_mean": ([AMOUNTS], server(FLOAT), 2),
    "federated_min": ([SOME], server(INT), 1),
    "federated_secure_modular_sum": ([SOME, (INT, 4)], server(INT), 2),
    "federated_secure_select": SELECTION,
    "federated_secure_sum": ([SOME, (INT, 3)], server(INT), 6),
    "federated_secure_sum_bitwidth": ([SOME, (INT, 2)], server(INT), 6),
    "federated_select": SELECTION,
    "federated_sum": ([SOME], server(INT), 6),
    "federated_value_at_clients": ([(INT, 4)], clients(INT, True), 4),
    "federated_value_at_server": ([(INT, 4)], server(INT), 4),
    "federated_weighted_mean": ([AMOUNTS, AMOUNTS], server(FLOAT), 3),
    "federated_zip_at_clients": ([SOME, AMOUNTS], clients((INT, FLOAT)), [(3, 1), (1, 1), (2, 4)]),
    "federated_zip_at_server": ([(server(INT), 4), (server(INT), 5)], server((INT, INT)), (4, 5)),
    "generic_divide": (TWO_FLOATS, FLOAT, 1.5),
    "generic_multiply": (TWO_FLOATS, FLOAT, 24),
    "generic_plus": (TWO_FLOATS, FLOAT, 10),
    "generic_zero": ([], KEYS, [0, 0]),
    "sequence_map": ([double, (NUMBERS, [1, 2])], NUMBERS, [2, 4]),
    "sequence_reduce": ([(NUMBERS, [1, 2]), (INT, 9), append], INT, 912),
    "sequence_sum": ([(NUMBERS, [1, 2])], INT, 3),
}


def plain(value):
    if isinstance(value, tf.data.Dataset | list | tuple | tff.structure.Struct):
        return [plain(member) for member in value]
    return np.asarray(value).tolist()


@pytest.mark.parametrize("uri", intrinsic_defs._intrinsic_registry)
def test_an_intrinsic(uri):
    arguments, result_type, expected = INTRINSICS[uri]
    fed = [argument for argument in arguments if isinstance(argument, tuple)] or [(INT, 0)]
    parameter = blocks.Reference("fed", tff.StructType([kind for kind, _ in fed]))
    fields = (blocks.Selection(parameter, index=index) for index in range(len(fed)))
    parts = [next(fields) if isinstance(a, tuple) else a.to_building_block() for a in arguments]
    body = blocks.Intrinsic(uri, result_type) if not parts else None
    if parts:
        argument = blocks.Struct(parts) if len(parts) > 1 else parts[0]
        signature = tff.FunctionType(argument.type_signature, result_type)
        body = blocks.Call(blocks.Intrinsic(uri, signature), argument)
    function = blocks.Lambda("fed", parameter.type_signature, body)
    context = contexts.create_context("threads", default_num_clients=2)
    computation = blocks.ConcreteComputation.from_building_block(function)
    assert plain(context.invoke(computation, [value for _, value in fed])) == plain(expected)


def test_the_default_number_of_clients_yields_to_an_argument():
    def count(*_):
        return tff.federated_sum(tff.federated_value(1, tff.CLIENTS))

    assert federated(lambda: count())() == 0
    tff_fedopt.set_execution_context("threads", default_num_clients=5)
    assert federated(lambda: count())() == 5
    assert federated(lambda x: count(), clients(INT))([4, 4]) == 2
    assert federated(lambda x: count(), clients(()))([(), (), ()]) == 3


def test_a_secure_aggregator_clips_and_sums_several_tensors():
    process = tff.aggregators.SecureSumFactory(5).create(tff.to_type((KEYS, INT)))
    values = [([1, 9], -2), ([3, 4], -8)]
    assert plain(process.next(process.initialize(), values).result) == [[4, 9], -7]


@pytest.mark.parametrize("moduli", [2**31 - 1, (8, 2**31 - 1)])
def test_a_modular_sum_of_several_tensors_does_not_overflow(moduli):
    modular_sum = tff.backends.mapreduce.federated_secure_modular_sum
    total = federated(lambda x: modular_sum(x, moduli), clients((INT, INT)))
    values = [(7, 2**31 - 2), (-20, 2**31 - 3), (2, 2**31 - 4)]
    expected = np.sum(values, 0, np.int64) % moduli
    assert plain(total(values)) == plain(expected)


def test_a_deeply_nested_computation():
    def wrapped(inner, _):
        return federated(lambda x: double(inner(x)), INT)

    assert functools.reduce(wrapped, range(20), double)(1) == 2**21


def test_a_function_as_an_argument_is_refused():
    with pytest.raises(NotImplementedError, match="takes or gives a function"):
        federated(lambda f: f(1), double.type_signature)(double)


def test_averaging_written_from_the_core_api():
    """A step of rate 1/2 on (w - x)^2 / 2 goes half of the way to x."""
    data = tff.SequenceType(FLOAT)
    step = local(lambda w, x: w - (w - x) / 2, FLOAT, FLOAT)
    train = federated(lambda w, xs: tff.sequence_reduce(xs, w, step), FLOAT, data)

    def round_fn(w, xs):
        return tff.federated_mean(tff.federated_map(train, (tff.federated_broadcast(w), xs)))

    process = tff.templates.IterativeProcess(
        federated(lambda: tff.federated_value(8.0, tff.SERVER)),
        federated(round_fn, server(FLOAT), clients(data)),
    )
    assert process.next(process.initialize(), [[0.0, 2.0], [4.0]]) == (3 + 6) / 2


def test_heavy_hitters_under_a_secure_sum():
    count = tff.analytics.heavy_hitters.iblt.build_iblt_computation(
        capacity=10, string_max_bytes=3, secure_sum_bitwidth=32, batch_size=2
    )
    words = [["ab", "c", "ab"], ["ab", "d"]]
    found = count([tf.data.Dataset.from_tensor_slices(own).batch(2) for own in words])
    counts = dict(zip(found.heavy_hitters, found.heavy_hitters_counts, strict=True))
    assert counts == {b"ab": 3, b"c": 1, b"d": 1}


@pytest.mark.parametrize(
    ("make", "put"),
    [
        (
            lambda: tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, 0),
            lambda table, key: table.insert(key, 1),
        ),
        (lambda: tf.queue.FIFOQueue(99, tf.int32), lambda queue, key: queue.enqueue(key)),
    ],
)
def test_a_table_or_queue_that_a_client_fills_is_its_own(make, put):
    @local(INT)
    def entries(key):
        store = make()
        with tf.control_dependencies([put(store, key)]):
            return store.size()

    assert federated(lambda x: tff.federated_map(entries, x), clients(INT))([*range(9)]) == [1] * 9


ONES = tf.data.Dataset.from_tensors((np.ones((2, 1), "f"), np.ones((2, 1), "f")))


@pytest.fixture(scope="module")
def averaging():
    """On `ONES` the loss is (w - 1)^2, so each round halves the distance from 0 to 1."""

    def model_fn():
        dense = tf.keras.layers.Dense(1, None, False, "zeros", input_shape=(1,))
        model, loss = tf.keras.Sequential([dense]), tf.keras.losses.MeanSquaredError()
        return tff.learning.models.from_keras_model(model, loss, ONES.element_spec)

    optimizer = tff.learning.optimizers.build_sgdm(0.25)
    return tff.learning.algorithms.build_weighted_fed_avg(model_fn, optimizer)


def test_tffs_training_loop_resumes_from_its_files(averaging, tmp_path):
    manager = tff.program.FileProgramStateManager(tmp_path)
    asked = collections.Counter()

    def cohort(round_number):
        asked[round_number] += 1
        return [ONES]

    with asyncio.Runner():  # another test's `asyncio.run` may have unset the loop
        for rounds in (1, 2):
            state = tff.simulation.run_training_process(
                averaging, cohort, rounds, program_state_manager=manager
            )
    assert asked == {1: 1, 2: 1}
    assert_close(state.global_model_weights.trainable, [0.75])


def test_a_federated_program_trains_saves_and_releases(averaging, tmp_path):
    released = tff.program.MemoryReleaseManager()
    context = tff.program.NativeFederatedContext(contexts.create_async_context("threads"))
    program = tff.learning.programs.train_model(
        train_process=averaging,
        train_data_source=tff.program.DatasetDataSource([ONES, ONES]),
        train_per_round_clients=2,
        train_total_rounds=2,
        program_state_manager=tff.program.FileProgramStateManager(tmp_path),
        model_output_manager=released,
        evaluation_manager=None,
        evaluation_periodicity=1,
    )
    with (
        blocks.get_context_stack().install(context),
        asyncio.Runner() as runner,
    ):
        runner.run(program)
    state = released.values()["training_checkpoint_round_2"]
    assert_close(state.global_model_weights.trainable, [0.75])
