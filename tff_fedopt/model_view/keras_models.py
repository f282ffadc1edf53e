"""A Keras model, of Keras 3 or Keras 2, as a TFF model."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.errors import InputError
from tff_fedopt.model_view import low_rank, marked_layers, time_distributed
from tff_fedopt.support.internals import of_keras, of_tensorflow

MODELS = keras.Model | tf.keras.Model
_METRICS = keras.metrics.Metric | tf.keras.metrics.Metric

type Loss = Callable[[Any, Any], tf.Tensor]


def from_keras_model(
    model: Any,
    loss: Loss | Sequence[Loss],
    input_spec: Any,
    metrics: Sequence[Any] | None = None,
    loss_weights: Sequence[float] | None = None,
) -> tff.learning.models.VariableModel:
    """What a `model_fn` returns, for our builders and for those of `tff.learning`.

    It reports `metrics`, and `loss` (without regularisers), `num_examples` and `num_batches`.

    Args:
      model: a new `keras.Model` or `tf.keras.Model`. Its loss and metrics may be of either Keras.
      loss: a Keras loss; or a list, with one for each of the model's outputs.
      input_spec: of a batch: `(x, y)` or a mapping with those keys, as `tf.TensorSpec`s or as a
        TFF type.
      metrics: Keras metrics, or functions that make them.
      loss_weights: a factor for each loss in the list.

    Example:
      >>> def model_fn():
      ...     model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
      ...     spec = tf.TensorSpec([None, 3]), tf.TensorSpec([None, 1])
      ...     return tff_fedopt.from_keras_model(model, keras.losses.MeanSquaredError(), spec)
      >>> len(model_fn().trainable_variables)
      2
    """
    require_tensorflow_backend()
    if not isinstance(model, MODELS):
        raise InputError(f"model must be a keras.Model or a tf.keras.Model, but is {model!r}.")
    if isinstance(input_spec, tff.Type):
        input_spec = tff.types.type_to_tf_tensor_specs(input_spec)
    is_pair = isinstance(input_spec, Sequence) and len(input_spec) == 2
    if not (is_pair or (isinstance(input_spec, Mapping) and input_spec.keys() == {"x", "y"})):
        raise InputError(f"input_spec must be (x, y) or have those keys, but is {input_spec!r}.")
    made = [m if isinstance(m, _METRICS) or not callable(m) else m() for m in metrics or ()]
    for metric in (metric for metric in made if not isinstance(metric, _METRICS)):
        raise InputError(f"metrics must be Keras metrics, or make them, but one is {metric!r}.")
    return _KerasModel(model, _total(loss, loss_weights), input_spec, made)


def adopted(model: Any) -> Any:
    """Ours in place of a model from TFF's `from_keras_model`, which loses masks and `add_loss`."""
    if (arguments := of_keras.arguments_of_tff_keras_model(model)) is None:
        return model
    plain, losses, factors, metrics = arguments
    loss = losses[0] if len(losses) == 1 else _total(losses, factors)
    ours = _KerasModel(plain, loss, model.input_spec, metrics)
    ours.metric_finalizers = model.metric_finalizers  # type: ignore[method-assign]
    return ours


def inlined_pass(model: Any) -> Callable[..., Any]:
    """`forward_pass`; if ours, without its `tf.function`, whose gradient is slower to trace."""
    is_ours = type(model) is _KerasModel and "forward_pass" not in vars(model)
    return model.plain_pass if is_ours else model.forward_pass


def require_tensorflow_backend() -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"Keras is set to its {backend} backend, and TFF needs tensorflow. Set "
            "KERAS_BACKEND=tensorflow, which overrides ~/.keras/keras.json."
        )


def _total(loss: Loss | Sequence[Loss], factors: Sequence[float] | None) -> Loss:
    losses: list[Any] = list(loss) if isinstance(loss, list | tuple) else [loss]
    for part in losses:
        if not isinstance(part, keras.losses.Loss | tf.keras.losses.Loss):
            raise InputError(f"loss must be an instance of a Keras loss class, but is {part!r}.")
    if callable(loss):
        if factors is not None:
            raise InputError("loss_weights needs a list of losses.")
        return loss
    factors = [1.0] * len(losses) if factors is None else factors

    def total(labels: Any, predictions: Any) -> tf.Tensor:
        columns = losses, factors, tf.nest.flatten(labels), tf.nest.flatten(predictions)
        if len(set(counts := list(map(len, columns)))) > 1:
            raise InputError(
                "There are {} losses, {} loss_weights, {} labels and {} outputs.".format(*counts)
            )
        rows = zip(*columns, strict=True)
        return tf.add_n([factor * part(label, output) for part, factor, label, output in rows])

    return total


def _pair(batch: Any) -> tuple[Any, Any]:
    return (batch["x"], batch["y"]) if isinstance(batch, Mapping) else (batch[0], batch[1])


def _unwrapped(variables: Sequence[Any]) -> list[tf.Variable]:
    return [v.value if isinstance(v, keras.Variable) else v for v in variables]


def _rows(structure: Any) -> tf.Tensor:
    first = tf.nest.flatten(structure)[0]
    return first.nrows(tf.int32) if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]


@contextlib.contextmanager
def _with_our_methods(model: Any) -> Iterator[None]:
    """All are chosen first, so that each choice sees the layers as the user made them."""
    chosen = [
        (layer, methods)
        for layer in of_keras.layers_within(model)
        for module in (marked_layers, low_rank, time_distributed)
        if (methods := module.methods_for(layer))
    ]
    with contextlib.ExitStack() as stack:
        for layer, methods in chosen:
            stack.enter_context(of_keras.replaced(layer, **methods))
        yield


class _KerasModel(tff.learning.models.VariableModel):
    def __init__(self, model: Any, loss: Loss, input_spec: Any, metrics: list[Any]):
        self._model, self._loss, self._input_spec = model, loss, input_spec
        if not model.built:  # its weights are wanted before the first batch
            build_for(model, _pair(input_spec)[0])
        self._metrics = {metric.name: metric for metric in metrics}
        if len(self._metrics) < len(metrics) or "loss" in self._metrics:
            names = [metric.name for metric in metrics]
            raise InputError(f"Metrics need names of their own, other than loss, but have {names}.")
        self._sums = {"loss": [tf.Variable(0.0, False), tf.Variable(0.0, False)]} | {
            name: [tf.Variable(0, False, dtype=tf.int64)]
            for name in ("num_examples", "num_batches")
            if name not in self._metrics
        }
        self._unseeded = keras.random.SeedGenerator(0)
        # Some metrics, and layers inside a user's own, make their variables at the first batch.
        if metrics:
            self.forward_pass.get_concrete_function(input_spec, training=False)
        if not all(layer.built for layer in of_keras.layers_within(model)):
            self.forward_pass.get_concrete_function(input_spec, training=True)
        self._results = {
            name: (metric, key) for metric in metrics for name, key in _names_of(metric).items()
        }

    @property
    def scratch_variables(self) -> list[tf.Variable]:
        """Each pass writes these before it reads them."""
        unseeded = [self._unseeded.state] if isinstance(self._model, keras.Model) else []
        weights = set(map(id, self._model.weights))
        seeds = [variable for variable in self._model.variables if id(variable) not in weights]
        return _unwrapped([*seeds, *unseeded])

    @property
    def weight_constraints(self) -> list[Any]:
        return [weight.constraint for weight in self._model.trainable_weights]

    @property
    def input_spec(self) -> Any:
        return self._input_spec

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return _unwrapped(self._model.trainable_weights)

    @property
    def non_trainable_variables(self) -> list[tf.Variable]:
        return _unwrapped(self._model.non_trainable_weights)

    @property
    def local_variables(self) -> list[tf.Variable]:
        return [*tf.nest.flatten(self._metric_variables()), *self.scratch_variables]

    def _metric_variables(self) -> dict[str, list[tf.Variable]]:
        own = {name: _unwrapped(metric.variables) for name, (metric, _) in self._results.items()}
        return own | self._sums

    @tf.function(autograph=False)
    def predict_on_batch(self, x: Any, training: bool = True) -> Any:
        return self._predict(x, training)

    @of_tensorflow.autograph_left_to_keras
    def _predict(self, x: Any, training: bool) -> Any:
        # Keras 3 counts up from a fixed seed, which every client would repeat in every round. A
        # draw of TensorFlow's own follows the backend's seed instead.
        for state in self.scratch_variables:
            state.assign(tf.random.uniform([2], 0, tf.int32.max, state.dtype))
        with of_keras.keras_default_generator(self._unseeded), _with_our_methods(self._model):
            return self._model(x, training=training)

    @tf.function(autograph=False)
    def forward_pass(self, batch_input: Any, training: bool = True) -> Any:
        return self.plain_pass(batch_input, training)

    @of_tensorflow.autograph_left_to_keras
    def plain_pass(self, batch_input: Any, training: bool) -> Any:
        inputs, labels = _pair(batch_input)
        stale = {id(term): term for term in self._model.losses}  # in a graph Keras 2 keeps them all
        predictions = self._predict(inputs, training)
        loss, rows = self._loss(labels, predictions), _rows(labels)
        for metric in self._metrics.values():
            metric.update_state(labels, predictions, **of_keras.mask_for(metric, predictions))
        size = tf.cast(rows, tf.float32)
        terms = {"loss": [tf.cast(loss, tf.float32) * size, size]}
        terms |= {"num_examples": [rows], "num_batches": [1]}
        for name, totals in self._sums.items():
            for total, term in zip(totals, terms[name], strict=True):
                total.assign_add(tf.cast(term, total.dtype))
        fresh = [term for term in self._model.losses if id(term) not in stale]
        penalties = [tf.cast(tf.reduce_sum(term), loss.dtype) for term in fresh]
        return tff.learning.models.BatchOutput(tf.add_n([loss, *penalties]), predictions, rows)

    @tf.function(autograph=False)
    def report_local_unfinalized_metrics(self) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict(
            (name, [variable.read_value() for variable in variables])
            for name, variables in self._metric_variables().items()
        )

    def metric_finalizers(self) -> collections.OrderedDict[str, Any]:
        own = {name: _finalizer(*result) for name, result in self._results.items()}
        counts = dict.fromkeys(self._sums, lambda sums: sums[0])
        return collections.OrderedDict(
            own | counts | {"loss": lambda sums: tf.math.divide_no_nan(*sums)}
        )

    @tf.function(autograph=False)
    def reset_metrics(self) -> None:
        for variable in tf.nest.flatten(self._metric_variables()):
            variable.assign(tf.zeros(variable.shape, variable.dtype))


def build_for(model: Any, inputs: Any) -> None:
    """`inputs` are a batch's specs, or arrays."""
    make = keras.Input if isinstance(model, keras.Model) else tf.keras.Input

    def symbolic(like: Any) -> Any:
        return make(tuple(like.shape[1:]), dtype=tf.as_dtype(like.dtype).name)

    model(tf.nest.map_structure(symbolic, inputs))


def _names_of(metric: Any) -> dict[str, str | None]:
    """What it reports, and under which key of its result, if it stands for a compiled list."""
    if isinstance(metric, of_keras.CompileMetrics):
        return {key: key for key in metric.result()}
    return {metric.name: None}


def _finalizer(metric: Any, key: str | None) -> Callable[[Sequence[tf.Tensor]], Any]:
    if key:
        return lambda sums: metric.stateless_result(list(sums))[key]
    if isinstance(metric, keras.metrics.Metric):
        return lambda sums: metric.stateless_result(list(sums))
    return tff.learning.metrics.create_keras_metric_finalizer(metric)
