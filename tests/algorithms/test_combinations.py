"""The table in docs/algorithms.md: each cell trains, or is refused with its reason."""

import re

import pytest
import quadratics as q
import tensorflow_federated as tff
from helpers import ROOT, sampled

import tff_fedopt
from tff_fedopt import InputError, aggregators, client_work, optimizers

ADAPTIVE = {"client_learning_rate": None, "client_optimizer": optimizers.adam(0.1)}
BASE = optimizers.adam(1.0)
CLIENT_WORK = {
    "SGD": {},
    "Momentum": {"client_momentum": 0.5},
    "Adaptive optimizer": ADAPTIVE,
    "FedProx": {"proximal_strength": 0.5},
    "FedProx, adaptive mu": {"corrections": [client_work.AdaptiveProximal(0.5)]},
    "SCAFFOLD 1": {"corrections": [client_work.Scaffold(1)]},
    "SCAFFOLD 2": {"corrections": [client_work.Scaffold(2)]},
    "SCAFFOLD 2, adaptive optimizer": {"corrections": [client_work.Scaffold(2)], **ADAPTIVE},
    "FedDyn": {"corrections": [client_work.FedDyn(0.1)]},
    "MimeLite": {"corrections": [client_work.MimeLite(BASE)]},
    "Mime": {"corrections": [client_work.Mime(BASE)]},
    "Mime and SCAFFOLD": {"corrections": [client_work.Mime(BASE), client_work.Scaffold(1)]},
}
AGGREGATORS = {
    "Mean": None,
    "FedNova": aggregators.FedNovaFactory(),
    "Local": aggregators.LocalCorrectionFactory(),
    "Joint": aggregators.JointCorrectionFactory(),
    "FedExP": aggregators.FedExPFactory(),
    "Median": aggregators.TrimmedMeanFactory(0.5),
    "Robust": aggregators.robust(),
    "Compressed": aggregators.robust(zeroing="none", clipping="none", compression_bits=8),
    "Private": aggregators.private(1e-3, 3),
}
SERVERS = [
    optimizers.sgd(0.3),
    optimizers.sgd(0.2, 0.5),
    optimizers.adam(0.1),
    optimizers.yogi(0.1),
    optimizers.adagrad(0.1),
    tff.learning.optimizers.build_rmsprop(0.05),
]
SECTION = (ROOT / "docs/algorithms.md").read_text().split("## What combines")[1].split("\n## ")[0]
HEADER, _, *ROWS = [
    line.strip("| ").split(" | ") for line in SECTION.splitlines() if line.startswith("|")
]
REASONS = {
    n: " ".join(text.split()) for n, text in re.findall(r"\n(\d)\. .*?\*\*(.*?)\*\*", SECTION, re.S)
}


def test_the_table_has_every_part():
    assert ([row[0] for row in ROWS], HEADER[1:]) == (list(CLIENT_WORK), list(AGGREGATORS))


CELLS = {
    (row, column): pytest.param(row, column, id=f"{ROWS[row][0]}-{HEADER[column]}")
    for row in range(len(ROWS))
    for column in range(1, len(HEADER))
}
SLOW = [CELLS.pop((r, c)) for r, c in list(CELLS) if ROWS[r][c] == "yes" and (r + c) % 6]


@pytest.mark.parametrize(("row", "column"), sampled(CELLS.values(), SLOW))
def test_cell(row, column):
    options = {
        "client_learning_rate": 0.1,
        **CLIENT_WORK[ROWS[row][0]],
        "model_aggregator": AGGREGATORS[HEADER[column]],
        "server_optimizer": SERVERS[row % len(SERVERS)],
    }
    if ROWS[row][column] != "yes":
        with pytest.raises(InputError, match=REASONS[ROWS[row][column]]):
            tff_fedopt.build_fed_opt(q.model_fn, **options)
        return
    clients = {i: q.client(q.H[i], 3, q.SIZES[i], q.TAU[i]) for i in range(3)}  # all want x = 3
    assert 0 < q.final(tff_fedopt.build_fed_opt(q.model_fn, **options), clients, rounds=2) < 3
