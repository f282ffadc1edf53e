"""FedAdam in stock TFF 0.87, on its own C++ runtime. Usage: stock_tff_bench.py WORKLOAD ROUNDS"""

import tff_fedopt  # which makes TFF import  # noqa: F401

# isort: split
import numpy as np
import psutil
import tensorflow as tf
import tensorflow_federated as tff
import workloads as W

L = tf.keras.layers


class TokenLoss(tf.keras.losses.Loss):
    def call(self, y, logits):
        real = tf.cast(tf.not_equal(y, 0), tf.float32)
        return tf.reduce_sum(
            real * tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
        ) / tf.reduce_sum(real)


class BagOfWords(L.Layer):
    def build(self, _):
        self.kernel = self.add_weight("kernel", (W.WORDS, W.TAGS))
        self.bias = self.add_weight("bias", (W.TAGS,))

    def call(self, bags):
        rows = tf.gather(self.kernel, tf.cast(bags[:, 0], tf.int32))
        return tf.linalg.matvec(rows, bags[:, 1], transpose_a=True) + self.bias


def layers_and_loss(name):
    cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if name == "emnist_cnn":
        return [
            L.Input((28, 28, 1)),
            L.Conv2D(32, 3, activation="relu"),
            L.Conv2D(64, 3, activation="relu"),
            L.MaxPool2D(),
            L.Dropout(0.25),
            L.Flatten(),
            L.Dense(128, "relu"),
            L.Dropout(0.5),
            L.Dense(62),
        ], cross_entropy
    if name == "emnist_logistic":
        return [L.Input((784,)), L.Dense(62)], cross_entropy
    if name == "emnist_autoencoder":
        dense = [
            L.Dense(d, None if i == W.AE_LINEAR_LAYER else "sigmoid")
            for i, d in enumerate(W.AE_DIMS[1:])
        ]
        return [L.Input((784,)), *dense], tf.keras.losses.MeanSquaredError()
    if name == "so_word":
        return [
            L.Input((W.SEQ_LEN,), dtype=tf.int64),
            L.Embedding(W.VOCAB, W.EMBED),
            L.LSTM(W.HIDDEN, return_sequences=True),
            L.Dense(W.EMBED),
            L.Dense(W.VOCAB),
        ], TokenLoss()
    bags = L.Input((2, W.MAX_WORDS))
    return [bags, BagOfWords()], tf.keras.losses.BinaryCrossentropy(from_logits=True)


def client_of(w, client):
    """The tag task's has word numbers and amounts, as the other contestants' do."""
    *x, y = arrays = w.client(client, sparse=True)
    return (np.stack(x, 1, dtype=np.float32) if w.name == "so_tag" else arrays[0]), y


def main():
    w, rounds = W.parse_args()
    tff.backends.native.set_sync_local_cpp_execution_context()
    schedule = w.schedule(rounds)
    arrays = {c: client_of(w, c) for c in set().union(*schedule)}
    data = {c: tf.data.Dataset.from_tensor_slices(a).batch(w.batch_size) for c, a in arrays.items()}
    spec = next(iter(data.values())).element_spec

    def model_fn():
        layers, loss = layers_and_loss(w.name)
        return tff.learning.models.from_keras_model(tf.keras.Sequential(layers), loss, spec)

    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        tff.learning.optimizers.build_sgdm(w.client_lr),
        tff.learning.optimizers.build_adam(w.server_lr, W.ADAM_B1, W.ADAM_B2, W.ADAM_EPS),
    )
    initial = tff.learning.models.ModelWeights(
        [a for layer in w.initial_weights() for a in layer], []
    )
    state, clock = process.set_model_weights(process.initialize(), initial), W.Clock()
    clock.tick()
    for cohort in schedule:
        state, _ = process.next(state, [data[c] for c in cohort])
        clock.tick()

    layers, loss = layers_and_loss(w.name)
    model = tf.keras.Sequential(layers)
    process.get_model_weights(state).assign_weights_to(model)
    final = W.final_loss(
        w, rounds, lambda b: loss(b[-1], model(b[0])), lambda c: W.split(arrays[c], w.batch_size)
    )
    worker_mb = sum(p.memory_info().rss for p in psutil.Process().children()) / 2**20
    W.report("stock_tff", w, clock, final, W.peak_rss_mb() + worker_mb)


if __name__ == "__main__":
    try:
        main()
    finally:
        for worker in psutil.Process().children():  # TFF leaves its worker running at exit
            worker.kill()
