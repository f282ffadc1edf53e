"""FedAdam in PyTorch, a whole cohort at once by torch.func. Usage: ... WORKLOAD ROUNDS

Clients go longest first, and each step takes only those that still have a batch.
"""

import numpy as np
import torch
import torch.nn.functional as F
import torch_models as M
import workloads as W


def dense(layer, x):
    return x @ layer[0] + layer[1]


def conv(layer, x):
    return F.conv2d(x, layer[0].permute(3, 2, 0, 1), layer[1])


def mean(losses, real):
    return (losses * real).sum() / real.sum()


def emnist_cnn(p, training, real, x, y):
    x = F.max_pool2d(conv(p[1], conv(p[0], x.permute(0, 3, 1, 2)).relu()), 2).relu()
    x = dense(p[2], F.dropout(x.permute(0, 2, 3, 1).flatten(1), 0.25, training)).relu()
    logits = dense(p[3], F.dropout(x, 0.5, training))
    return mean(F.cross_entropy(logits, y, reduction="none"), real)


def emnist_logistic(p, training, real, x, y):
    return mean(F.cross_entropy(dense(p[0], x), y, reduction="none"), real)


def emnist_autoencoder(p, training, real, x):
    h = x
    for i, layer in enumerate(p):
        h = dense(layer, h) if i == W.AE_LINEAR_LAYER else dense(layer, h).sigmoid()
    return mean((h - x).square().mean(-1), real)


def so_word(p, training, real, x, y):
    """cuDNN's LSTM cannot take a set of weights for each client."""
    (table,), (kernel, recurrent, bias), project, out = p
    h = c = table.new_zeros(len(x), W.HIDDEN)
    outputs = []
    for from_input in (F.embedding(x, table) @ kernel + bias).unbind(1):
        i, f, g, o = (from_input + h @ recurrent).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    logits = dense(out, dense(project, torch.stack(outputs, 1)))
    losses = F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="none")
    return mean(losses, (real[:, None] & (y != 0)).flatten())


def so_tag(p, training, real, ids, values, y):
    logits = (F.embedding(ids, p[0][0]) * values[..., None]).sum(1) + p[0][1]
    return mean((F.softplus(logits) - logits * y).mean(-1), real)


def main():
    w, rounds = W.parse_args()
    M.configure(M.CORES)
    loss, sizes, schedule = globals()[w.name], w.sizes(), w.schedule(rounds)
    columns = zip(*(w.client(client, sparse=True) for client in range(W.POOL)), strict=True)
    pool = [torch.from_numpy(np.concatenate(column)).to(M.DEVICE) for column in columns]
    starts, nested = np.cumsum(sizes) - sizes, w.initial_weights()
    server, tree = torch.utils._pytree.tree_flatten(nested)
    server = [torch.tensor(array, device=M.DEVICE) for array in server]
    adam = torch.optim.Adam(server, w.server_lr, (W.ADAM_B1, W.ADAM_B2), W.ADAM_EPS, fused=True)

    def flat_loss(flat, real, *batch, training=True):
        return loss(tree.unflatten(flat), training, real, *batch)

    gradients = torch.func.vmap(torch.func.grad(flat_loss), randomness="different")

    def train(cohort):
        cohort = sorted(cohort, key=lambda client: -sizes[client])
        steps = -(-sizes[cohort] // w.batch_size)
        offsets = np.arange(steps[0] * w.batch_size).reshape(-1, 1, w.batch_size)
        real = offsets < sizes[cohort][:, None]
        rows = torch.from_numpy(starts[cohort][:, None] + offsets * real).to(M.DEVICE)
        real, batches = torch.from_numpy(real).to(M.DEVICE), [array[rows] for array in pool]
        own = [p.expand(len(cohort), *p.shape).clone() for p in server]
        for step in range(steps[0]):
            active = int((steps > step).sum())
            weights = [p[:active] for p in own]
            changes = gradients(weights, *(array[step, :active] for array in [real, *batches]))
            torch._foreach_add_(weights, changes, alpha=-w.client_lr)
        shares = real.sum((0, 2)) / real.sum()
        for p, trained in zip(server, own, strict=True):
            p.grad = (shares.view(-1, *[1] * p.ndim) * (p - trained)).sum(0)

    clock = W.Clock(M.wait)
    clock.tick()
    for cohort in schedule[: 8 * M.CUDA]:  # charges cuDNN's tuning to the first round
        train(cohort)
    for cohort in schedule:
        train(cohort)
        adam.step()
        clock.tick()

    def batch_loss(batch):
        real = torch.ones(len(batch[0]), dtype=torch.bool, device=M.DEVICE)
        return flat_loss(server, real, *batch, training=False)

    def batches_of(client):
        own = [array[starts[client] :][: sizes[client]] for array in pool]
        return W.split(own, w.batch_size)

    final = W.final_loss(w, rounds, batch_loss, batches_of)
    W.report(f"torch_vectorised/{M.DEVICE}", w, clock, final)


if __name__ == "__main__":
    main()
