"""The five models in PyTorch, shared by torch_loop.py, pfl_bench.py and the like."""

import os

import ordinary_torch
import torch
import torch.nn.functional as F
import workloads as W
from torch import nn

CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if CUDA else "cpu")
# Sparse inputs and gradients save arithmetic on a CPU; on a GPU they add host syncs.
SPARSE = bool(W.option("SPARSE", not CUDA))
PACKED = bool(W.option("PACKED", 0))  # the LSTM skips padding, but loses its fused kernel
CORES = len(os.sched_getaffinity(0))


def configure(threads):
    torch.set_flush_denormal(True)  # as TensorFlow and XLA do
    torch.set_num_threads(W.option("THREADS", threads))
    if CUDA:
        tf32 = bool(W.option("TF32", 1))  # the default in TensorFlow and JAX
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        torch.backends.cudnn.benchmark = bool(W.option("CUDNN_BENCHMARK", 1))


def wait():
    if CUDA:
        torch.cuda.synchronize()


def _param(array):
    return nn.Parameter(torch.tensor(array).contiguous())


def _linear(kernel, bias):
    layer = nn.Linear(*kernel.shape)
    layer.weight, layer.bias = _param(kernel.T), _param(bias)
    return layer


def _conv(kernel, bias):
    layer = nn.Conv2d(kernel.shape[2], kernel.shape[3], 3)
    layer.weight, layer.bias = _param(kernel.transpose(3, 2, 0, 1)), _param(bias)
    return layer.to(memory_format=torch.channels_last)


class Cnn(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.c1, self.c2, self.d1, self.d2 = (
            _conv(*w[0]),
            _conv(*w[1]),
            _linear(*w[2]),
            _linear(*w[3]),
        )

    def loss(self, x, y):
        x = self.c2(self.c1(x.permute(0, 3, 1, 2)).relu_())
        x = F.max_pool2d(x, 2).relu()  # relu commutes with max: a quarter of the work
        x = F.dropout(x.permute(0, 2, 3, 1).flatten(1), 0.25, self.training)
        return F.cross_entropy(self.d2(F.dropout(self.d1(x).relu_(), 0.5, self.training)), y)


class Logistic(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.dense = _linear(*w[0])

    def loss(self, x, y):
        return F.cross_entropy(self.dense(x), y)


class Autoencoder(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.layers = nn.ModuleList(_linear(*layer) for layer in w)

    def loss(self, x):
        h = x
        for i, layer in enumerate(self.layers):
            h = layer(h) if i == W.AE_LINEAR_LAYER else layer(h).sigmoid_()
        return F.mse_loss(h, x)


class Word(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.table = _param(w[0][0])
        self.lstm = nn.LSTM(W.EMBED, W.HIDDEN)
        with torch.no_grad():
            for p, a in zip(
                self.lstm.parameters(), (w[1][0].T, w[1][1].T, w[1][2], 0 * w[1][2]), strict=True
            ):
                p.copy_(torch.tensor(a))
        self.lstm.bias_hh_l0.requires_grad_(False)  # one bias, as in Keras
        self.project, self.out = _linear(*w[2]), _linear(*w[3])

    def loss(self, x, y):
        embedded = F.embedding(x.t(), self.table, sparse=SPARSE)
        if PACKED:
            embedded, labels = (
                nn.utils.rnn.pack_padded_sequence(t, y.count_nonzero(1).cpu(), enforce_sorted=False)
                for t in (embedded, y.t())
            )
            h, y = self.lstm(embedded)[0].data, labels.data
        else:
            h, y = self.lstm(embedded)[0].flatten(0, 1), y.t().flatten()
        if SPARSE:  # skip the output layers at padded positions
            keep = y.nonzero().squeeze(1)
            h, y = h.index_select(0, keep), y[keep]
        return F.cross_entropy(self.out(self.project(h)), y, ignore_index=0)


class Tag(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.kernel, self.bias = map(_param, w[0])

    def loss(self, *batch):
        if SPARSE:
            ids, values, y = batch
            logits = self.bias + F.embedding_bag(
                ids, self.kernel, mode="sum", per_sample_weights=values, sparse=True
            )
        else:
            x, y = batch
            logits = torch.addmm(self.bias, x, self.kernel)
        return F.binary_cross_entropy_with_logits(logits, y)


_MODELS = dict(
    emnist_cnn=Cnn,
    emnist_logistic=Logistic,
    emnist_autoencoder=Autoencoder,
    so_word=Word,
    so_tag=Tag,
)


def build(w):
    torch.manual_seed(0)
    if w.name in W.ORDINARY:
        model = ordinary_torch.build(w, SPARSE).to(DEVICE)
    else:
        model = _MODELS[w.name](w.initial_weights()).to(DEVICE)
    if W.option("COMPILE", 0):  # full batches only: Inductor fails on the CNN with dynamic shapes
        eager, compiled = model.loss, torch.compile(model.loss, dynamic=False)
        model.loss = lambda *batch: (compiled if len(batch[0]) == w.batch_size else eager)(*batch)
    return model


def trainable(model):
    return [p for p in model.parameters() if p.requires_grad]


def load_client(w, cid):
    return tuple(torch.from_numpy(a).to(DEVICE) for a in w.client(cid, SPARSE))


def load_clients(w, rounds):
    return {c: load_client(w, c) for c in set().union(*w.schedule(rounds))}


def server_adam(w, weights):
    return torch.optim.Adam(weights, w.server_lr, (W.ADAM_B1, W.ADAM_B2), W.ADAM_EPS, fused=True)


def local_epoch(model, params, batches, lr):
    for batch in batches:
        grads = torch.autograd.grad(model.loss(*batch), params)
        with torch.no_grad():
            torch._foreach_add_(params, grads, alpha=-lr)


def warm_up(w, model, clients):
    """Meet every batch shape once, so that any compiling is charged to the first round."""
    by_size = {len(b[0]): b for data in clients.values() for b in W.split(data, w.batch_size)}
    for size in sorted(by_size, reverse=True):
        torch.autograd.grad(model.loss(*by_size[size]), trainable(model))


@torch.no_grad()
def final_loss(w, rounds, model):
    model.train(w.name in W.ORDINARY)  # they have no dropout, and pfl keeps no statistics
    return W.final_loss(
        w,
        rounds,
        lambda b: type(model).loss(model, *b),
        lambda c: W.split(load_client(w, c), w.batch_size),
    )
