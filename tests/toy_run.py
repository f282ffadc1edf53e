"""The real round loop and command around a process in NumPy, which starts in a moment.

Its state depends on every round and on each client's own history, so any lost step shows.
"""

import collections
import types

import numpy as np

from tff_fedopt.backends.keys import Keys
from tff_fedopt.cli.startup import run_binary
from tff_fedopt.commands import train
from tff_fedopt.data.clients import ArrayClients
from tff_fedopt.experiment.cohorts import federation_for
from tff_fedopt.experiment.run import Experiment
from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.training.scoring import Score

SIZE = 2000
State = collections.namedtuple("State", "global_model_weights")
Client = collections.namedtuple("Client", "population_weight corrections")


def one_round(state, data, clients, _):
    weights = state.global_model_weights
    kept = [
        client._replace(corrections=[np.sin(client.corrections[0] + weights + batches.rows[0])])
        for client, batches in zip(clients, data, strict=True)
    ]
    weights = np.cos(weights + sum(client.corrections[0] for client in kept))
    counts = {"valid": len(data), "empty": 0, "non_finite": 0}
    metrics = {
        "client_work": {"clients": counts, "train": {"loss": weights.sum()}},
        "round": {"rolled_back": 0, "bytes_down": 1, "bytes_up": 1},
    }
    return types.SimpleNamespace(state=State(weights), metrics=metrics, client_states=kept)


def prepare(settings):
    clients = ArrayClients(list(map(str, range(40))), [5] * 40, (np.zeros(200), np.zeros(200)))
    process = types.SimpleNamespace(
        round=one_round,
        weigh=lambda data: [1.0] * len(data),
        initial_client_state=lambda weight: Client(weight, [np.zeros(SIZE)]),
        client_state_bytes=8 * SIZE,
        is_private=False,
        frozen=[],
    )
    return Experiment(
        process=process,
        initial_state=State(np.linspace(0, 1, SIZE)),
        federation=federation_for(settings, clients),
        keys=Keys(),
        scorer=lambda weights, *_: Score({"loss": weights.mean()}, {}),
        validation=clients,
        test=clients,
        data_fingerprint="toy",
        save_model=lambda *_: None,
        facts=lambda: {"data": "toy", "backend": "NumPy", "device": "CPU"},
    )


def main(arguments):
    given = flags.parse_only_flags(resolve.OPTIONS.values(), arguments)
    print(train.announced_run(resolve.resolve({"task": "digits", **given}), prepare))


if __name__ == "__main__":
    run_binary(main)
