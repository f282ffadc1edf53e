"""Lets a `tff.learning.models.FunctionalModel` go wherever a `model_fn` does."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff


class FunctionalAsVariableModel:
    """The part of `VariableModel` that we use. TFF's own adapter drops the model's metrics."""

    def __init__(self, functional: tff.learning.models.FunctionalModel):
        self._functional = functional
        self._model = tff.learning.models.model_from_functional(functional)
        self.input_spec = functional.input_spec
        self.trainable_variables = self._model.trainable_variables
        self.non_trainable_variables = self._model.non_trainable_variables
        self._metrics = tf.nest.map_structure(tf.Variable, functional.initialize_metrics_state())
        self._names = list(functional.finalize_metrics(self._state()))

    def _state(self) -> Any:
        return tf.nest.map_structure(tf.convert_to_tensor, self._metrics)

    def forward_pass(self, batch: Any, training: bool) -> tff.learning.models.BatchOutput:
        output = self._model.forward_pass(batch, training=training)
        labels = batch["y"] if isinstance(batch, Mapping) else batch[1]
        state = self._functional.update_metrics_state(self._state(), labels, output)
        tf.nest.map_structure(lambda variable, value: variable.assign(value), self._metrics, state)
        return output

    def report_local_unfinalized_metrics(self) -> dict[str, Any]:
        report = self._model.report_local_unfinalized_metrics()
        return collections.OrderedDict(report, **{name: self._state() for name in self._names})

    def metric_finalizers(self) -> dict[str, Callable[[Any], Any]]:
        finalize = self._functional.finalize_metrics
        own = {name: lambda state, name=name: finalize(state)[name] for name in self._names}
        return self._model.metric_finalizers() | own
