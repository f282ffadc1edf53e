"""What we rely on of both Kerases, and of TFF's adapter for one, beyond their docs."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random import seed_generator
from keras.src.trainers import compile_utils
from tensorflow_federated.python.learning.models import keras_utils
from tf_keras.src import backend as keras_2_backend
from tf_keras.src.engine import base_layer_v1, training_v1
from tf_keras.src.utils import version_utils


@contextlib.contextmanager
def keras_seed(seed: int) -> Iterator[None]:
    """Seeds Keras's initialisers; `set_random_seed` would also reseed the caller's program."""
    holder, module = keras_2_backend._SEED_GENERATOR, vars(seed_generator)
    previous = getattr(holder, "generator", None), module["python_random"]
    # Keras 3 draws from the `random` module, which other threads, such as Dask's, draw from too.
    holder.generator, module["python_random"] = random.Random(seed), random.Random(seed)
    try:
        yield
    finally:
        holder.generator, module["python_random"] = previous


@contextlib.contextmanager
def keras_2_restored() -> Iterator[None]:
    """A layer made in a graph swaps its class's base, which breaks those that were made eagerly."""
    bases = {base_layer_v1.Layer: tf.keras.layers.Layer, training_v1.Model: tf.keras.Model}
    before = {kind for old in bases for kind in old.__subclasses__()}
    try:
        yield
    finally:
        for old, new in bases.items():
            for kind in set(old.__subclasses__()) - before:
                version_utils.swap_class(kind, new, old, use_v2=True)


@contextlib.contextmanager
def keras_default_generator(generator: Any) -> Iterator[None]:
    """For `keras.random` without a seed. Keras's own is a variable of whichever graph was first."""
    previous = global_state.get_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR)
    global_state.set_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        global_state.set_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR, previous)


@contextlib.contextmanager
def assigning(stand_in: Callable[[tf.Variable, Any], Any]) -> Iterator[None]:
    """Has Keras 3's variables take `stand_in(variable, value)` for each value assigned to them."""
    assign = keras.Variable.assign
    keras.Variable.assign = lambda self, value: assign(self, stand_in(self.value, value))
    try:
        yield
    finally:
        keras.Variable.assign = assign


CompileLoss, CompileMetrics = compile_utils.CompileLoss, compile_utils.CompileMetrics
"""What `compile` makes of its arguments: one loss, and one metric whose result is a mapping."""


def layers_within(model: Any) -> list[Any]:
    """Each once, however deep; `Model.layers` does not look inside a layer."""
    return list(model._flatten_layers())


def unmerged_kernel(layer: Any) -> Any:
    """A dense layer's `kernel` has its LoRA adapter added."""
    return layer._kernel


@contextlib.contextmanager
def replaced(layer: Any, **attributes: Any) -> Iterator[None]:
    """Methods or weights of one layer, past Keras's tracking of attributes."""
    own = {name: vars(layer)[name] for name in attributes if name in vars(layer)}
    vars(layer).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(layer)[name]
        vars(layer).update(own)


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
    if type(model) is not keras_utils._KerasModel:
        return None
    given = list(itertools.takewhile(lambda metric: metric.name != "loss", model._metrics))
    return model._keras_model, model._loss_fns, model._loss_weights, given


def mask_for(metric: Any, predictions: Any) -> dict[str, Any]:
    """The argument by which Keras 2's `fit` keeps masked steps out of a metric."""
    mask = getattr(predictions, "_keras_mask", None)
    is_needed = mask is not None and isinstance(metric, tf.keras.metrics.Metric)
    return {"sample_weight": tf.cast(mask, predictions.dtype)} if is_needed else {}
