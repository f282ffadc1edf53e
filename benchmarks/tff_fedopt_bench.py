"""FedAdam through tff_fedopt's Python interface. Usage: tff_fedopt_bench.py WORKLOAD ROUNDS

PEER_XLA=1 takes the xla backend. The models are the package's own, as its tasks use them.
"""

import workloads as W
from clients import clients_of

import tff_fedopt  # before TensorFlow, which then starts with oneDNN on

# isort: split
import keras
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.models import emnist, objectives, tags, tokens


def mean_over_tokens(labels, predicted):
    """The peers' loss. The task's also counts padding, for the same arithmetic."""
    labels = tf.gather_nd(labels, predicted.indices)
    real = tf.cast(tf.not_equal(labels, tokens.PADDING), tf.float32)
    return tokens.cross_entropy(predicted.logits, labels, real / tf.reduce_sum(real))


def model_and_loss(name):
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if name == "emnist_cnn":
        return emnist.cnn_dropout(62), cross_entropy
    if name == "emnist_logistic":
        return keras.Sequential([keras.Input((784,)), keras.layers.Dense(62)]), cross_entropy
    if name == "emnist_autoencoder":
        return emnist.autoencoder().build(), keras.losses.MeanSquaredError()
    if name == "so_word":
        return tokens.Packed(tokens.next_word(W.VOCAB)), objectives.Loss(mean_over_tokens)
    model = tags.tag_predictor(W.WORDS, W.TAGS).build()
    return model, objectives.Loss(tags.cross_entropy)


def build(w, input_spec):
    """The process, and its state at the workload's initial weights."""

    def model_fn():
        return tff_fedopt.from_keras_model(*model_and_loss(w.name), input_spec)

    process = tff_fedopt.build_fed_adam(model_fn, **w.fed_adam_options)
    initial = tff.learning.models.ModelWeights(
        [a for layer in w.initial_weights() for a in layer], []
    )
    return model_fn, process, process.set_model_weights(process.initialize(), initial)


def main():
    w, rounds = W.parse_args()
    backend, schedule = "xla" if W.option("XLA", 0) else "threads", w.schedule(rounds)
    tff_fedopt.set_execution_context(backend)
    data = clients_of(w)
    model_fn, process, state = build(w, data[0].element_spec)
    clock = W.Clock()  # a round's metrics come to the host, so it has ended when it returns
    clock.tick()
    for cohort in schedule:
        state, _ = process.next(state, [data[client] for client in cohort])
        clock.tick()
    peak = W.peak_rss_mb()
    evaluation = tff_fedopt.build_fed_eval(model_fn)(
        process.get_model_weights(state), [data[client] for client in schedule[-1]]
    )
    loss, flops = float(evaluation.metrics["loss"]), W.flops_a_round(w, rounds, w.multiply_adds)
    W.report(f"tff_fedopt/{backend}", w, clock, loss, peak, flops_a_round=flops)


if __name__ == "__main__":
    main()
