"""Synthetic(alpha, beta) of the FedProx paper: each client has its own inputs and classifier."""

import numpy as np

from tff_fedopt.data.examples import Examples, check_size
from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, Settings, counting
from tff_fedopt.tasks import dealing, pooled
from tff_fedopt.tasks.task import Task, TaskKind, rates

_FEATURES, _CLASSES, _MEAN_SIZE = 60, 10, 450
_PRESETS = {
    "all": {
        "client_batch_size": 10,
        "client_epochs_per_round": 20,
        "test_fraction": 0.1,
        "model": "linear",
    },
    "fedavg": rates(0.01),
    "fedavgm": rates(0.01, 0.1),
    "fedadam": rates(0.01, 0.03, server_adam_epsilon=1e-3),
    "fedyogi": rates(0.01, 0.03, server_yogi_epsilon=1e-3),
    "fedadagrad": rates(0.01, 0.3, server_adagrad_epsilon=1e-3),
    "fedprox": {"proximal_strength": 1.0},
}


def generate(
    rng: np.random.Generator, num_clients: int, alpha: float, beta: float, iid: bool
) -> Examples:
    check_size(num_clients * _MEAN_SIZE * _FEATURES * 4, f"Data for {num_clients:,} clients")
    deviations = np.arange(1, _FEATURES + 1) ** -0.6
    shared = rng.normal(size=(_FEATURES + 1, _CLASSES))
    sizes = rng.lognormal(4, 2, num_clients).astype(int) + 50
    xs, ys = [], []
    for size in sizes:
        classifier = shared if iid else rng.normal(rng.normal(0, alpha), 1, shared.shape)
        centre = np.zeros(_FEATURES) if iid else rng.normal(rng.normal(0, beta), 1, _FEATURES)
        xs.append(rng.normal(centre, deviations, (size, _FEATURES)).astype(np.float32))
        ys.append(np.argmax(xs[-1] @ classifier[:-1] + classifier[-1], axis=1))
    clients = np.repeat([f"{client:05}" for client in range(num_clients)], sizes)
    names = [str(label) for label in range(_CLASSES)]
    return Examples(np.concatenate(xs), np.concatenate(ys), clients, classes=names)


def _load(settings: Settings) -> Task:
    options = settings.group("synthetic_")
    examples = generate(dealing.generator(settings, "synthetic"), **options)
    name = "IID" if options["iid"] else "{alpha:g}, {beta:g}".format_map(options)
    return pooled.task_of(examples, settings, f"Synthetic({name}), generated", scaled=True)


KIND = TaskKind(
    [
        Option("synthetic_num_clients", int, 30, "How many clients.", counting),
        Option("synthetic_alpha", float, 1.0, "Shifts all logits alike.", checks.not_negative),
        Option(
            "synthetic_beta", float, 1.0, "How far clients' inputs differ.", checks.not_negative
        ),
        Option("synthetic_iid", bool, False, "One distribution for all clients."),
        *pooled.OPTIONS,
    ],
    _PRESETS,
    _load,
)
