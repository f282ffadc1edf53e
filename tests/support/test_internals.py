"""Each thing that we assume of another library, so that an upgrade that breaks one names it.

The C API, Numba's cache and oneDNN's ops are run by test_native_ops, test_numba_cache and
test_threads_backend.
"""

import gc
import logging
import random

import jax
import keras
import numba
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from jax import export
from tensorflow_federated.python.core.impl.types import type_serialization

from tff_fedopt.support.internals import c_api, numba_helpers, of_jax, of_keras, of_tensorflow


def test_a_graph_keeps_its_shapes_in_these_attributes():
    traced = tf.function(lambda x: tf.transpose(x)).get_concrete_function(tf.TensorSpec([2, 3]))
    last = traced.graph.as_graph_def(add_shapes=True).node[-1]
    assert tf.TensorShape(last.attr[of_tensorflow.OUTPUT_SHAPES].list.shape[0]) == [3, 2]
    with tf.Graph().as_default() as graph:
        tf.function(lambda x: -x)(tf.zeros([2, 3]))
    (function,) = graph.as_graph_def(add_shapes=True).library.function
    assert tf.TensorShape(function.attr[of_tensorflow.INPUT_SHAPES].list.shape[0]) == [2, 3]


def test_this_attribute_marks_a_call_for_xla():
    with tf.Graph().as_default():
        assert tf.function(tf.negative, jit_compile=True)(1.0).op.get_attr(
            of_tensorflow.MUST_COMPILE
        )


def test_a_session_knows_the_single_threaded_executor_and_gives_a_callable():
    def doubled(executor):
        config = tf.compat.v1.ConfigProto(experimental={"executor_type": executor})
        with tf.Graph().as_default():
            x = tf.compat.v1.placeholder(tf.float32)
            session = tf.compat.v1.Session(config=config)
            return of_tensorflow.session_callable(session, [x], [2 * x])(np.float32([3]))

    assert doubled(of_tensorflow.SINGLE_THREADED_EXECUTOR) == [6]
    with pytest.raises(tf.errors.NotFoundError):
        doubled("NO_SUCH_EXECUTOR")


@pytest.mark.parametrize(("kind", "row"), [("Add", 5), ("Sub", 1), ("Update", 2)])
def test_an_in_place_op_writes_its_input(kind, row):
    x = tf.ones([2, 1]) * 3
    of_tensorflow.IN_PLACE[f"TensorScatter{kind}"](x=x, i=[1], v=[[2.0]])
    assert x.numpy().tolist() == [[3], [row]]


@pytest.mark.parametrize("op", ["_MklNativeMaxPool", "_MklNativeMaxPoolGrad"])
def test_onednns_op_is_registered(op):
    assert tf.Graph().op_def_for_type(op).name == op


def test_tff_decodes_a_type_once():
    kind = tff.to_type([tff.TensorType(np.float32, [None, 3]), np.int32])
    proto = tff.types.serialize_type(kind)
    first, second = (type_serialization.deserialize_type(proto) for _ in range(2))
    assert first is second
    assert first.is_equivalent_to(kind)


def test_options_of_a_dataset_serialise():
    options = tf.data.Options()
    options.autotune.enabled = False
    assert of_tensorflow.serialised_options(options) != of_tensorflow.serialised_options(
        tf.data.Options()
    )


def test_a_deeply_nested_proto_parses():
    inner = value = tf.compat.v1.AttrValue()
    for _ in range(60):
        inner = inner.func.attr["a"]
    assert type(value).FromString(value.SerializeToString()) == value


@pytest.mark.parametrize("number", [0, 7, -3, 1234567890123, -(2**63)])
def test_an_op_made_through_the_c_api_runs_and_refuses(number):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        refused = refusing(tf.constant(number, tf.int64), c_api.reason("is", ends_in_number=True))
        c_api.register_kernels()
        with pytest.raises(tf.errors.InvalidArgumentError, match=rf"is *{number}\s"):
            session.run(refused)


@c_api.op
def refusing(_, given):
    c_api.refuse(given, 1, c_api.matrix(given, 0, np.int64)[0, 0])


@pytest.mark.parametrize("k", [keras, tf.keras], ids=["keras_3", "keras_2"])
def test_kerass_initialisers_take_their_seeds_from_where_we_put_ours(k):
    def drawn(seed):
        random.random()
        with of_keras.keras_seed(seed):
            return float(k.initializers.RandomNormal()(()))

    assert drawn(1) == drawn(1) != drawn(2)


def test_keras_draws_from_the_default_generator_that_we_set():
    with of_keras.keras_default_generator(keras.random.SeedGenerator(5)):
        found = keras.random.normal(())
    assert found == keras.random.normal((), seed=keras.random.SeedGenerator(5))


def test_keras_2_loads_weights_into_a_session_that_we_can_read():
    with tf.Graph().as_default():
        layer = tf.keras.layers.Dense(1, use_bias=False)
        layer.build((1,))
        layer.set_weights([np.float32([[7]])])
        of_keras.assign_from_keras_session(layer.weights)
        *_, value = (op for op in layer.kernel.graph.get_operations() if op.type == "Const")
    assert tf.get_static_value(value.outputs[0]) == 7


def test_keras_2_leaves_a_mask_on_its_outputs():
    outputs = tf.keras.layers.Masking()(tf.constant([[[1.0], [0.0]]]))
    weights = of_keras.mask_for(tf.keras.metrics.Mean(), outputs)["sample_weight"]
    assert weights.numpy().tolist() == [[1, 0]]


def test_tffs_adapter_holds_what_it_was_given():
    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    loss, metric = tf.keras.losses.Huber(), tf.keras.metrics.MeanAbsoluteError()
    spec = (tf.TensorSpec([None, 1]),) * 2
    adapted = tff.learning.models.from_keras_model(model, loss, spec, metrics=[metric])
    assert of_keras.arguments_of_tff_keras_model(adapted) == (model, [loss], [1.0], [metric])


def test_a_symbolic_dimension_evaluates_and_compares():
    (n,) = export.symbolic_shape("n")
    assert of_jax.evaluate_dimension(of_jax.max_dim(2 * n, 5), {"n": 4}) == 8
    assert of_jax.evaluate_dimension(of_jax.min_dim(2 * n, 5), {"n": 4}) == 5


def test_a_jaxpr_has_literals_and_primitives_and_evaluates():
    traced = jax.make_jaxpr(lambda x: x * 3.0)(1.0)
    (equation,) = traced.eqns
    assert isinstance(equation.primitive, of_jax.Primitive)
    assert isinstance(equation.invars[1], of_jax.Literal)
    assert of_jax.eval_jaxpr(traced, traced.consts, 2.0) == [6]


def test_the_pjrt_client_compiles_stablehlo():
    x = jax.numpy.ones(2)
    module = export.export(jax.jit(lambda x: x + 1))(x).mlir_module_serialized
    assert of_jax.compiled(module, jax.devices()[0])([x])[0].tolist() == [2, 2]


def test_jax_reports_missing_devices_to_this_logger():
    assert of_jax.BACKEND_LOGGER in logging.root.manager.loggerDict


def test_tf2jax_has_a_function_for_one_node():
    node = tf.compat.v1.NodeDef(op="Sqrt", attr={"T": {"type": tf.float32.as_datatype_enum}})
    assert of_jax.tf2jax_op(node)(np.float32(9)) == 3
    assert of_jax.tf2jax_op(tf.compat.v1.NodeDef(op="StringLower")) is None


def test_an_attribute_can_be_set_on_an_op_that_exists():
    with tf.Graph().as_default():
        of_tensorflow.set_attr(op := tf.constant(1).op, "_note", "text")
    assert op.node_def.attr["_note"].s == b"text"


@pytest.mark.parametrize("name", ["call", "inner_loop"])
def test_keras_calls_the_method_that_we_put_on_a_nested_layer(name):
    outer, x = keras.layers.Bidirectional(keras.layers.GRU(1)), np.ones((1, 1, 1))
    outer.build(x.shape)
    inner = next(n for n in of_keras.layers_within(outer) if isinstance(n, keras.layers.GRU))
    replaced = of_keras.replaced(inner, **{name: lambda *_, **__: 1 / 0})
    with replaced, pytest.raises(ZeroDivisionError):
        outer(x)
    assert outer(x).shape == (1, 2)


def test_numba_can_be_told_not_to_count_references():
    def called(function):
        inner = numba_helpers.borrowing(function)
        return numba.njit(lambda array: inner(array))(np.arange(3))

    assert called(lambda array: array[1:].sum()) == 3
    with pytest.raises(Exception, match="NRT required"):
        called(lambda _: len(np.empty(1)))


def test_a_helper_has_no_machine_code_of_its_own():
    inner = numba_helpers.helper(lambda x: 2 * x)
    assert numba.njit(lambda x: inner(x))(4) == 8
    (result,) = inner.overloads.values()
    assert "define available_externally" in result.library.get_llvm_str()


def test_a_call_knows_the_variables_that_it_writes_even_in_a_loop():
    with tf.Graph().as_default():
        read, written = tf.Variable(1.0), tf.Variable(1.0)

        @tf.function(autograph=False)
        def call():
            return tf.while_loop(lambda x: x < 9, lambda x: [written.assign_add(read * x)], [1.0])

        assert of_tensorflow.variables_written_by(call()[0].op) == {written.handle.name}


def test_garbage_is_collected_again_after_tracing():
    with of_tensorflow.fast_tracing():
        assert not gc.isenabled()
    assert gc.isenabled()


def test_ops_record_their_stacks_again_after_a_stretch_without():
    with tf.Graph().as_default():
        with of_tensorflow.fast_tracing(), of_tensorflow.fast_tracing():
            inside = tf.constant(1)
        assert (len(inside.op.traceback), len(tf.constant(1).op.traceback) > 0) == (0, True)
