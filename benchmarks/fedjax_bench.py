"""FedAdam in FedJAX: fed_avg with server Adam. Usage: fedjax_bench.py WORKLOAD ROUNDS"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import workloads as W

if jax.__version_info__ >= (0, 6):  # names that FedJAX 0.0.17 uses and JAX has removed
    jax.tree_map = jax.tree_util.tree_map
sys.modules["tensorflow"] = None  # FedJAX imports it when it can, and does not need it here

import fedjax  # noqa: E402
from fedjax.algorithms import fed_avg  # noqa: E402

CPU = jax.default_backend() == "cpu"
SPARSE = bool(W.option("SPARSE", CPU))
BUCKETS = W.option("BUCKETS", 3 if CPU else 1)
UNROLL = W.option("UNROLL", 1 if CPU else W.SEQ_LEN)
MASK = fedjax.EXAMPLE_MASK_KEY


def dense(p, x):
    return x @ p[0] + p[1]


def conv(p, x):
    return (
        jax.lax.conv_general_dilated(
            x, p[0], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        + p[1]
    )


def dropout(x, rate, rng):
    return (
        x
        if rng is None
        else jnp.where(jax.random.bernoulli(rng, 1 - rate, x.shape), x / (1 - rate), 0)
    )


def cross_entropy(logits, y):
    return jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, y[:, None], -1)[:, 0]


# Each model returns per-example losses; rng=None turns dropout off.
def emnist_cnn(p, rng, x, y):
    r1, r2 = (None, None) if rng is None else jax.random.split(rng)
    x = conv(p[1], jax.nn.relu(conv(p[0], x)))
    x = jax.nn.relu(
        x.reshape(-1, 12, 2, 12, 2, 64).max((2, 4))
    )  # avoids reduce_window's slow gradient
    x = jax.nn.relu(dense(p[2], dropout(x.reshape(len(x), -1), 0.25, r1)))
    return cross_entropy(dense(p[3], dropout(x, 0.5, r2)), y)


def emnist_logistic(p, rng, x, y):
    return cross_entropy(dense(p[0], x), y)


def emnist_autoencoder(p, rng, x):
    h = x
    for i, layer in enumerate(p):
        h = dense(layer, h) if i == W.AE_LINEAR_LAYER else jax.nn.sigmoid(dense(layer, h))
    return jnp.mean((h - x) ** 2, -1)


def so_word(p, rng, x, y):
    (table,), (kernel, recurrent, bias), project, out = p

    def step(state, from_input):
        i, f, g, o = jnp.split(from_input + state[0] @ recurrent, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros, y = jnp.zeros((len(x), W.HIDDEN)), y.T.reshape(-1)
    from_input = (table[x.T.reshape(-1)] @ kernel + bias).reshape(W.SEQ_LEN, len(x), -1)
    h = jax.lax.scan(step, (zeros, zeros), from_input, unroll=UNROLL)[1].reshape(-1, W.HIDDEN)
    losses = cross_entropy(dense(out, dense(project, h)), y) * (y != 0)
    # Scaled so that FedJAX's mean over real examples is the mean over real tokens.
    return losses.reshape(W.SEQ_LEN, -1).sum(0) * (jnp.sum(x[:, 0] != 0) / jnp.sum(y != 0))


def so_tag(p, rng, *batch):
    if SPARSE:
        ids, values, y = batch
        logits = jnp.sum(p[0][0][ids] * values[..., None], 1) + p[0][1]
    else:
        x, y = batch
        logits = dense(p[0], x)
    return jnp.mean(jax.nn.softplus(logits) - logits * y, -1)


class Client(fedjax.ClientDataset):
    """Serves FedJAX's own padded, masked batches from the device.

    The stock shuffle_repeat_batch would fill the last batch with repeated examples.
    """

    def __init__(self, arrays, batch_size):
        super().__init__(
            {str(i): a.astype(np.int32) if a.dtype == np.int64 else a for i, a in enumerate(arrays)}
        )
        self.batches = jax.device_put(
            list(self.padded_batch(batch_size=batch_size, num_batch_size_buckets=BUCKETS))
        )

    def shuffle_repeat_batch(self, hparams=None):
        return self.batches


def main():
    w, rounds = W.parse_args()
    model = {
        f.__name__: f for f in (emnist_cnn, emnist_logistic, emnist_autoencoder, so_word, so_tag)
    }[w.name]

    def per_example_loss(params, batch, rng):
        return model(params, rng, *(batch[k] for k in sorted(batch) if k != MASK))

    fedjax.set_for_each_client_backend("jit")
    algorithm = fed_avg.federated_averaging(
        fedjax.grad(per_example_loss),
        fedjax.optimizers.sgd(w.client_lr),
        fedjax.optimizers.adam(w.server_lr, W.ADAM_B1, W.ADAM_B2, W.ADAM_EPS),
        fedjax.ShuffleRepeatBatchHParams(batch_size=w.batch_size),
    )
    state = algorithm.init(jax.device_put(w.initial_weights()))
    schedule = w.schedule(rounds)
    clients = {c: Client(w.client(c, SPARSE), w.batch_size) for c in set().union(*schedule)}
    keys = iter(list(jax.random.split(jax.random.PRNGKey(0), rounds * w.clients_per_round + 1)))
    every_shape = Client(w.client(0, SPARSE), w.batch_size)
    every_shape.batches = list(
        {len(b[MASK]): b for c in clients.values() for b in c.batches}.values()
    )
    clock = W.Clock(lambda: jax.block_until_ready(state))

    clock.tick()
    algorithm.apply(
        state, [(-1, every_shape, next(keys))]
    )  # charges all compilation to the first round
    for cohort in schedule:
        state, _ = algorithm.apply(state, [(c, clients[c], next(keys)) for c in cohort])
        clock.tick()

    rss, loss = (
        W.peak_rss_mb(),
        jax.jit(lambda params, batch: per_example_loss(params, batch, None)),
    )
    batches = [b for c in schedule[-1] for b in clients[c].batches]
    total = sum(float(np.dot(loss(state.params, b), b[MASK])) for b in batches)
    W.report(
        f"fedjax/{jax.default_backend()}/jax{jax.__version__}",
        w,
        clock,
        total / int(w.sizes()[schedule[-1]].sum()),
        rss,
    )


if __name__ == "__main__":
    main()
