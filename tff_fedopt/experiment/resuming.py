"""Whether a command may continue the run that its outputs hold."""

import logging

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.outputs import Outputs
from tff_fedopt.experiment.rates import RATES
from tff_fedopt.experiment.settings.resolve import changed_settings, require_rates
from tff_fedopt.support.options import Settings
from tff_fedopt.training.checkpoints import Checkpoint

_KEPT = (*RATES, "model")


def resumed_settings(
    checkpoint: Checkpoint | None, settings: Settings, outputs: Outputs
) -> Settings:
    """A run keeps the rates and model that it took from a preset, even if that has changed."""
    if checkpoint is None:
        if outputs.metrics.exists():
            raise InputError(
                f"{outputs.results} holds results, but there is no checkpoint to continue them "
                "from. Move them, or choose another --experiment_name."
            )
        require_rates(settings)
        return settings
    notes = checkpoint.notes
    changed = changed_settings(notes["settings"], settings)
    if changed.pop("own_code", None):
        raise InputError(
            f"Your Python file has changed since {outputs.checkpoints} was written. Restore it, "
            "or choose another --experiment_name."
        )
    differences = "; ".join(f"--{k} was {v}, now {settings.get(k)}" for k, v in changed.items())
    if any(n not in _KEPT or n in settings.given or n in notes["given"] for n in changed):
        raise InputError(
            f"{outputs.checkpoints} holds a run with other settings ({differences}). Choose "
            "another --experiment_name, or repeat those settings to resume it."
        )
    if notes["round"] > settings.total_rounds:
        raise InputError(
            f"{outputs.checkpoints} is at round {notes['round']} already, beyond "
            f"--total_rounds={settings.total_rounds}."
        )
    for name, value in changed.items():
        logging.warning("Continuing with the checkpoint's --%s=%s.", name, value)
    return Settings({**settings, **changed}, settings.given)
