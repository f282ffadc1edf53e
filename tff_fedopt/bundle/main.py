"""An exported folder as an experiment for the ordinary round loop."""

import json
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tff_fedopt.backends.keys import Keys
from tff_fedopt.bundle import programs
from tff_fedopt.data.stored import StoredClients
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.cohorts import federation_for
from tff_fedopt.experiment.rates import with_rates
from tff_fedopt.experiment.run import Experiment
from tff_fedopt.support import files
from tff_fedopt.support.options import Settings
from tff_fedopt.training.scoring import Scorer

FORMAT = 1


class Bundle:
    def __init__(self, folder: Path):
        self._folder, self._manifest = folder, json.loads((folder / "bundle.json").read_text())

    def settings(self, changes: Mapping[str, Any]) -> Settings:
        for name in changes.keys() - self._manifest["settings"].keys():
            raise InputError(f"--{name} has no effect on the exported algorithm.")
        exported = self._manifest["settings"]
        given = {name: exported[name] for name in self._manifest["given"]} | dict(changes)
        return Settings({**exported, **changes, "backend": "xla"}, given)

    def experiment(self, settings: Settings) -> Experiment:
        folder, manifest, keys = self._folder, self._manifest, Keys()
        devices = programs.first_device(manifest["resident_bytes"])
        run = {
            path.name: programs.load(path, devices, keys)
            for path in (folder / "programs").iterdir()
        }
        data = {path.name: StoredClients(path) for path in (folder / "data").iterdir()}
        state = programs.restore(run["round"].result.members[0], folder / "state.npz")  # type: ignore[union-attr]
        process = types.SimpleNamespace(
            round=run["round"],
            weigh=run["weigh"],
            initial_client_state=lambda weight: jax.device_get(
                run["initial_client_state"](np.float32(weight))
            ),
            client_state_bytes=manifest["facts"]["client_state_bytes"],
            is_private=manifest["is_private"],
            frozen=manifest["frozen"],
        )
        return Experiment(
            process=process,
            initial_state=with_rates(state, settings),
            federation=federation_for(settings, data["train"]),
            keys=keys,
            scorer=Scorer(run["evaluate"], run["finalize"]),
            validation=data["validation"],
            test=data.get("test", data["validation"]),
            data_fingerprint=manifest["data_fingerprint"],
            save_model=_save_weights,
            epsilons=manifest["epsilons"],
            facts=lambda: manifest["facts"] | {"backend": "xla", "device": devices.description},
        )


def _save_weights(weights: Any, folder: Path) -> None:
    arrays = {
        f"{kind}/{n}": a for kind, group in weights._asdict().items() for n, a in enumerate(group)
    }
    with files.replacing(folder / "weights.npz") as draft:
        np.savez(draft, **arrays)
