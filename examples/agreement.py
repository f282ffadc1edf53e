"""An aggregator: the mean update, shrunk wherever the clients disagree on its sign.

tff-fedopt compare --task=digits --algorithms=fedadam,fedadam+examples/agreement.py:Agreement
"""

import tensorflow as tf
import tensorflow_federated as tff

signs = tff.tensorflow.computation(lambda update: tf.nest.map_structure(tf.sign, update))
shrunk = tff.tensorflow.computation(
    lambda mean, votes: tf.nest.map_structure(lambda m, v: m * tf.abs(v), mean, votes)
)


class Agreement(tff.aggregators.WeightedAggregationFactory):
    def create(self, value_type, weight_type):
        initialize = tff.federated_computation(lambda: tff.federated_value((), tff.SERVER))

        @tff.federated_computation(
            initialize.type_signature.result,
            tff.FederatedType(value_type, tff.CLIENTS),
            tff.FederatedType(weight_type, tff.CLIENTS),
        )
        def next_fn(state, update, weight):
            mean = tff.federated_mean(update, weight)
            votes = tff.federated_mean(tff.federated_map(signs, update), weight)
            result = tff.federated_map(shrunk, (mean, votes))
            return tff.templates.MeasuredProcessOutput(state, result, measurements=state)

        return tff.templates.AggregationProcess(initialize, next_fn)
