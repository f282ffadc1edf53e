"""Every private name of another library that the package relies on."""

import contextlib
import itertools
import random
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.internal import api_implementation
from tensorflow.core.protobuf import config_pb2
from tf_keras.src import backend as keras_2_backend


def allow_deep_protos() -> None:
    """Protobuf now stops at 100 levels of nesting, which TFF's composed aggregators exceed."""
    if api_implementation.Type() != "python":
        api_implementation._c_module.SetAllowOversizeProtos(True)


def session_callable(
    session: tf.compat.v1.Session, feeds: Sequence[tf.Tensor], fetches: Sequence[tf.Tensor]
) -> Callable[..., list[Any]]:
    """Like `Session.make_callable`, which re-parses its feeds in Python on every call."""
    options = config_pb2.CallableOptions(
        feed=[tensor.name for tensor in feeds], fetch=[tensor.name for tensor in fetches]
    )
    function = session._make_callable_from_options(options)
    weakref.finalize(function, session.close)  # also at exit, while TensorFlow is still loaded
    return function


@contextlib.contextmanager
def keras_seed(seed: int) -> Iterator[None]:
    """Seeds Keras's initialisers; `set_random_seed` would also reseed the caller's program."""
    from keras.src.random import seed_generator

    holder, module = keras_2_backend._SEED_GENERATOR, vars(seed_generator)
    previous = getattr(holder, "generator", None), module["python_random"]
    # Keras 3 draws from the `random` module, which other threads, such as Dask's, draw from too.
    holder.generator, module["python_random"] = random.Random(seed), random.Random(seed)
    try:
        yield
    finally:
        holder.generator, module["python_random"] = previous


@contextlib.contextmanager
def keras_default_generator(generator: Any) -> Iterator[None]:
    """For `keras.random` without a seed. Keras's own is a variable of whichever graph was first."""
    from keras.src.backend.common import global_state  # late: importing TFF imports this file
    from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

    previous = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, previous)


def assign_from_keras_session(variables: Sequence[tf.Variable]) -> None:
    """Inside a graph Keras 2 loads weights into a session, of which the graph knows nothing."""
    session = getattr(keras_2_backend._SESSION, "session", None)
    if session is not None and session.graph is tf.compat.v1.get_default_graph():
        are_set = session.run([variable.is_initialized() for variable in variables])
        loaded = list(itertools.compress(variables, are_set))
        for variable, value in zip(loaded, session.run(loaded), strict=True):
            variable.assign(value)


def arguments_of_tff_keras_model(model: Any) -> tuple[Any, ...] | None:
    """The Keras model, losses, loss weights and metrics given to TFF's `from_keras_model`."""
    from tensorflow_federated.python.learning.models import keras_utils

    if type(model) is not keras_utils._KerasModel:
        return None
    given = list(itertools.takewhile(lambda metric: metric.name != "loss", model._metrics))
    return model._keras_model, model._loss_fns, model._loss_weights, given


def mask_for(metric: Any, predictions: Any) -> dict[str, Any]:
    """The argument by which Keras 2's `fit` keeps masked steps out of a metric."""
    mask = getattr(predictions, "_keras_mask", None)
    is_needed = mask is not None and isinstance(metric, tf.keras.metrics.Metric)
    return {"sample_weight": tf.cast(mask, predictions.dtype)} if is_needed else {}


def serialised_options(options: tf.data.Options) -> bytes:
    """For the `OptionsDataset` op; `Dataset.with_options` takes far longer than the op."""
    return options._to_proto().SerializeToString()


def evaluate_dimension(dimension: Any, symbols: Mapping[str, Any]) -> Any:
    """A symbolic JAX dimension, at the given values of its symbols."""
    return dimension._evaluate(symbols)


def tf2jax_op(node: tf.compat.v1.NodeDef) -> Callable[..., Any] | None:
    """tf2jax's function for one node, if it has one. Its public interface takes whole graphs."""
    from tf2jax._src import ops

    return None if ops.get_unsupported_operations([node.op]) else ops.get_parser(node.op)(node)


def cache_numba_in(compiled: Any, function: Any, files: Callable[[str, str], Any]) -> None:
    """Caches a dispatcher or a `CFunc` in `files(folder, name)`, where Numba would keep it."""
    from numba.core.caching import FunctionCache

    cache: Any = FunctionCache(function)
    cache._cache_file = files(cache.cache_path, cache._impl.filename_base)
    compiled._cache = cache


def _use_onednn(node: tf.compat.v1.NodeDef, op: str) -> None:
    node.op = op
    node.attr["_kernel"].s = b"MklNameChangeOp"


def use_onednn_product(product: tf.compat.v1.NodeDef) -> None:
    _use_onednn(product, "_MklMatMul")


def use_onednn_max_pool(pool: tf.compat.v1.NodeDef, gradient: tf.compat.v1.NodeDef) -> None:
    """Switches two nodes of a function to the internal ops, which share the places of maxima."""
    for node in (pool, gradient):
        _use_onednn(node, f"_MklNative{node.op}")
        node.attr["workspace_enabled"].b = True
        node.attr.pop("_output_shapes", None)
    gradient.input.insert(3, f"{pool.name}:workspace:0")
