"""One pure view of a user's model: (weights, batch, seed) -> (gradients, statistics, metrics)."""

import collections
import hashlib
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.errors import InputError
from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.randomness import Randomness
from tff_fedopt.graphs.replay import Replay
from tff_fedopt.graphs.scope import Scope
from tff_fedopt.graphs.variables import Cell
from tff_fedopt.model_view import keras_models
from tff_fedopt.model_view.functional_models import FunctionalAsVariableModel
from tff_fedopt.model_view.loaded_weights import LoadedWeights, assignments_of
from tff_fedopt.support import checks
from tff_fedopt.support.internals import of_keras, of_tensorflow
from tff_fedopt.support.tensors import Tensors

ModelWeights: TypeAlias = tff.learning.models.ModelWeights  # noqa: UP040 (also used as a value)
type ModelFn = (
    Callable[[], tff.learning.models.VariableModel]
    | tff.learning.models.FunctionalModel
    | ModelView
)


class Pass(NamedTuple):
    """What a model makes of one batch. `metric_state` are its metrics' running sums."""

    loss: tf.Tensor
    gradients: list[Any]
    trainable: Tensors
    """As they were given, unless the pass itself sets some, as spectral normalisation does."""
    non_trainable: Tensors
    metric_state: Tensors


class ModelView:
    """Traces `model_fn` once. Its methods then retrace it, without variables, where called."""

    @of_tensorflow.fast_tracing()
    @of_keras.keras_2_restored()
    def __init__(self, model_fn: ModelFn, seed: int = 0):
        checks.seed(seed=seed)
        self._seed, self._loaded = seed, LoadedWeights()
        created: list[tf.Variable] = []

        def record(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            # A cached copy, as a cloned GRU asks for, is cut off from the gradient.
            created.append(create(**arguments | {"caching_device": None}))
            return created[-1]

        with tf.Graph().as_default() as graph, of_keras.keras_seed(seed):
            with tf.variable_creator_scope(record), of_keras.assigning(self._loaded.stand_in):
                model = _build(model_fn, graph)
            of_keras.assign_from_keras_session(created)
            self._assignments = assignments_of(graph)
            self._trace(model, created)
        self._graph_def = graph.as_graph_def()
        self._loaded.take_constants(self._assignments, self._graph_def)
        self._finalizers = model.metric_finalizers()
        self.batch_type = tff.types.tensorflow_to_type(model.input_spec)
        self.specs = ModelWeights(*map(_specs, (self._trainable, self._non_trainable)))
        self.weights_type = tff.types.tensorflow_to_type(self.specs)
        written = of_tensorflow.variables_written_by(self._outputs[True][0].op)
        rewritten, self.statistics = (
            [index for index, variable in enumerate(group) if variable.handle.name in written]
            for group in (self._trainable, self._non_trainable)
        )
        """Which non-trainable weights training changes, as BatchNorm's does."""
        self.frozen = sorted(set(range(len(self._non_trainable))) - set(self.statistics))
        """The other non-trainable weights."""
        self.sparse = [
            index
            for index, gradient in enumerate(self._outputs[True][1])
            if isinstance(gradient, tf.IndexedSlices)
            and not (index in rewritten or self._constraints[index])
        ]
        """Which trainable weights a step changes only some rows of, as it does an embedding."""

    def _trace(self, model: Any, created: list[tf.Variable]) -> None:
        self._trainable = tf.nest.flatten(model.trainable_variables)
        self._non_trainable = tf.nest.flatten(model.non_trainable_variables)
        self._constraints = getattr(
            model, "weight_constraints", [v.constraint for v in self._trainable]
        )
        others = [*self._trainable, *self._non_trainable, *getattr(model, "scratch_variables", ())]
        known = {variable.handle.name for variable in others}  # mixed precision wraps a variable
        self._metric_variables = [
            variable for variable in created if variable.handle.name not in known
        ]
        self._batch = [
            tf.compat.v1.placeholder(spec.dtype, spec.shape)
            for spec in tf.nest.flatten(model.input_spec, expand_composites=True)
        ]
        batch = tf.nest.pack_sequence_as(model.input_spec, self._batch, expand_composites=True)

        @tf.function(autograph=False)
        def train(batch: Any) -> tuple[tf.Tensor, list[Any]]:
            with tf.GradientTape() as tape:
                loss = keras_models.inlined_pass(model)(batch, training=True).loss
            return loss, _filled(tape.gradient(loss, self._trainable), self._trainable)

        @tf.function(autograph=False)
        def evaluate(batch: Any) -> tuple[tf.Tensor, list[Any]]:
            return model.forward_pass(batch, training=False).loss, []

        self._outputs = {True: train(batch), False: evaluate(batch)}
        self._report = model.report_local_unfinalized_metrics()
        # Not those of a tokenizer that was built with the model, and has done its work already.
        fills = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS)
        self._tables = tf.group([fill for fill in fills if _is_read(fill.inputs[0])])

    def fingerprint(self) -> str:
        """Equal for models that differ at most in their initial weights."""
        with tf.Graph().as_default() as graph:
            weights = tf.nest.map_structure(_placeholder, self.specs)
            batch = [_placeholder(tensor) for tensor in self._batch]
            seed = _placeholder(tf.TensorSpec([2], tf.int64))
            metric_state = list(map(_placeholder, self._metric_variables))
            for training in (True, False):
                done = self.run(weights, metric_state, batch, seed, training=training)
                made = (
                    done,
                    self.constrained(weights.trainable),
                    self.report(weights, done.metric_state),
                )
                tf.identity_n(tf.nest.flatten(made, expand_composites=True))
        nodes.forget_layers(graph_def := graph.as_graph_def())  # whose names count up in a process
        return hashlib.sha256(graph_def.SerializeToString(deterministic=True)).hexdigest()

    def constrained(self, trainable: Tensors) -> Tensors:
        """After the constraints of their layers, which Keras applies to each optimizer step."""
        pairs = zip(self._constraints, trainable, strict=True)
        return [tf.ensure_shape(f(weight), weight.shape) if f else weight for f, weight in pairs]

    def _initial(self, variables: Sequence[tf.Variable]) -> Tensors:
        scope = Scope(Randomness(tf.constant([self._seed, -1], tf.int64)))
        handles = [variable.handle.name for variable in variables]
        # After the initialisers come the values that `model_fn` set, as by Keras 3's `set_weights`.
        writes = [op.name for op in self._assignments if op.inputs[0].name in handles]
        writes = [*(variable.initializer.name for variable in variables), *writes]
        feeds = self._loaded.feeds(handles)
        return [cell.read() for cell in Replay(self._graph_def, scope).run(feeds, handles, writes)]

    def initial_weights(self) -> ModelWeights:
        values = self._initial(self._trainable + self._non_trainable)
        split = len(self._trainable)
        return ModelWeights(values[:split], values[split:])

    def initial_metric_state(self) -> Tensors:
        return self._initial(self._metric_variables)

    def run(
        self,
        weights: ModelWeights,
        metric_state: Tensors,
        batch: Any,
        seed: tf.Tensor,
        *,
        training: bool,
    ) -> Pass:
        """The model on one batch. Dropout and the like are a function of `seed`, an int64[2]."""
        cells = _cells(self._trainable, weights.trainable)
        non_trainable = _cells(self._non_trainable, weights.non_trainable)
        metric_cells = _cells(self._metric_variables, metric_state)
        inputs = zip(self._batch, tf.nest.flatten(batch, expand_composites=True), strict=True)
        feeds = cells | non_trainable | metric_cells | {fed.name: value for fed, value in inputs}
        loss, gradients = self._replay(self._outputs[training], feeds, seed)
        for gradient, spec in zip(gradients, self.specs.trainable, strict=False):
            if isinstance(gradient, tf.Tensor):
                gradient.set_shape(spec.shape)  # TensorFlow cannot always infer it
        return Pass(
            loss,
            gradients,
            [cell.read() for cell in cells.values()],
            [cell.read() for cell in non_trainable.values()],
            [cell.read() for cell in metric_cells.values()],
        )

    def report(self, weights: ModelWeights, metric_state: Tensors) -> Any:
        """The unfinalised metrics, which add up over clients."""
        variables = self._trainable + self._non_trainable + self._metric_variables
        feeds = _cells(variables, [*weights.trainable, *weights.non_trainable, *metric_state])
        return self._replay(self._report, feeds, tf.zeros([2], tf.int64))

    @of_keras.keras_2_restored()
    def finalize(self, report: Mapping[str, Any]) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict(
            (name, finalizer(report[name])) for name, finalizer in self._finalizers.items()
        )

    def _replay(self, outputs: Any, feeds: dict[str, Any], seed: tf.Tensor) -> Any:
        scope = Scope(Randomness(seed))
        replay = Replay(self._graph_def, scope)
        replay.run({}, [], [self._tables.name])
        names = [tensor.name for tensor in tf.nest.flatten(outputs, expand_composites=True)]
        values = scope.sealed(replay.run(feeds, names))
        return tf.nest.pack_sequence_as(outputs, values, expand_composites=True)


def _is_read(table: tf.Tensor) -> bool:
    return any("Import" not in op.type and "Initialize" not in op.type for op in table.consumers())


def _filled(gradients: list[Any], variables: Sequence[tf.Variable]) -> list[Any]:
    pairs = list(zip(gradients, variables, strict=True))
    if idle := [variable.name for gradient, variable in pairs if gradient is None]:
        logging.warning("These weights have no path to the loss, and will not train: %s", idle)
    return [tf.zeros(v.shape, v.dtype) if gradient is None else gradient for gradient, v in pairs]


def _specs(variables: Sequence[tf.Variable]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables]


def _placeholder(spec: Any) -> tf.Tensor:
    return tf.compat.v1.placeholder(spec.dtype, spec.shape)


def _cells(variables: Sequence[tf.Variable], values: Sequence[tf.Tensor]) -> dict[str, Cell]:
    triples = zip(variables, _specs(variables), values, strict=True)
    return {variable.handle.name: Cell(spec, value) for variable, spec, value in triples}


def _build(model_fn: ModelFn, graph: tf.Graph) -> Any:
    advice = (
        "model_fn must be a function that builds a new Keras model each time it is called, and "
        "returns tff_fedopt.from_keras_model(model, loss, input_spec)"
    )
    if isinstance(model_fn, tff.learning.models.FunctionalModel):
        return FunctionalAsVariableModel(model_fn)
    if isinstance(model_fn, keras_models.MODELS) or not callable(model_fn):
        raise InputError(f"{advice}; got a ready-built {type(model_fn).__name__}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Batch Normalization contains")  # we do update them
        model = keras_models.adopted(model_fn())
    if not isinstance(model, tff.learning.models.VariableModel):
        raise InputError(f"{advice}; it returned a {type(model).__name__}.")
    variables = tf.nest.flatten([model.trainable_variables, model.non_trainable_variables])
    if any(getattr(variable.handle, "graph", None) is not graph for variable in variables):
        raise InputError(f"{advice}; it returned a model that was built outside it.")
    return model
