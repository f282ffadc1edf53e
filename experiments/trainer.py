"""Takes the command lines of google-research/federated's optimization/trainer.py.

It has that trainer's defaults, cohorts and outputs. Any flag of `tff-fedopt train` works too.
"""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.cli.startup import run_binary
from tff_fedopt.commands import train
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support.installation import import_tff
from tff_fedopt.support.options import Option

SIDES = ("client", "server")
REQUIRED = ["task", "experiment_name"]
REQUIRED += [f"{side}_{name}" for side in SIDES for name in ("optimizer", "learning_rate")]
DEFAULTS = {
    "client_epochs_per_round": 1,
    "client_batch_size": 20,
    "clients_per_round": 10,
    "client_datasets_random_seed": 1,
    "client_weighting": "examples",
    "max_elements_per_client": None,
    "root_output_dir": str(Path(tempfile.gettempdir()) / "fed_opt"),
    "total_rounds": 200,
    "rounds_per_eval": 1,
    "rounds_per_checkpoint": 50,
    "num_validation_examples": -1,
}
OPTIMIZER_DEFAULTS: dict[str, dict[str, Any]] = {
    "sgd": {},
    "adam": {"epsilon": 1e-7, "form": "keras"},
    "yogi": {"epsilon": 1e-3, "initial_accumulator_value": 1.0, "form": "keras"},
    "adagrad": {"epsilon": 1e-7, "initial_accumulator_value": 0.1, "form": "keras"},
}
ONLY_AT_DEFAULT = {
    f"{side}_yogi_{name}": value
    for side in SIDES
    for name, value in (
        ("l1_regularization_strength", 0.0),
        ("l2_regularization_strength", 0.0),
        ("activation", "sign"),
    )
}
WITHOUT_EFFECT = {f"{side}_{name}_name": str for side in SIDES for name in OPTIMIZER_DEFAULTS}
WITHOUT_EFFECT_ABSL = {"logtostderr": bool, "alsologtostderr": bool, "verbosity": str}
EVALUATION_BATCH = {"stackoverflow_tag": 100, "shakespeare_character": 32}
OPTIONS = [
    *resolve.OPTIONS.values(),
    Option("use_synthetic_data", bool, False, "Train on the few examples that ship with TFF."),
    Option("emnist_character_debug_seed", int, None, "The same as --seed."),
    *(
        Option(name, type(value), value, "Only at its default.")
        for name, value in ONLY_AT_DEFAULT.items()
    ),
    *(
        Option(name, kind, None, "Ignored.")
        for name, kind in (WITHOUT_EFFECT | WITHOUT_EFFECT_ABSL).items()
    ),
]


def translate(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of `tff-fedopt train` that mean what `given` means to the reference."""
    if missing := [f"--{name}" for name in REQUIRED if name not in given]:
        raise InputError(f"These flags are required: {', '.join(missing)}.")
    settings = DEFAULTS | {
        k: v for k, v in given.items() if k not in WITHOUT_EFFECT | WITHOUT_EFFECT_ABSL
    }
    for name, default in ONLY_AT_DEFAULT.items():
        if settings.pop(name, default) != default:
            raise InputError(f"--{name} is available only at its default, {default}.")
    for side in SIDES:
        optimizer = settings[f"{side}_optimizer"]
        for name, default in OPTIMIZER_DEFAULTS[optimizer].items():
            settings.setdefault(f"{side}_{optimizer}_{name}", default)
    if settings.get("client_lr_schedule", "constant") == "constant":
        for name in ("decay_steps", "decay_rate", "staircase"):
            settings.pop(f"client_lr_{name}", None)
    settings["client_lr_warmup_steps"] = settings.get("client_lr_warmup_steps") or None
    if "emnist_character_debug_seed" in settings:
        settings["seed"] = settings.pop("emnist_character_debug_seed")
    if settings["task"] == "cifar100_image":
        settings.setdefault("cifar100_image_distort_train_images", False)
    batches = settings["num_validation_examples"]  # there, it counts batches
    examples = batches * EVALUATION_BATCH.get(settings["task"], 64)
    return settings | {"num_validation_examples": None if batches == -1 else examples}


def column_names(task: str) -> Callable[[str], str]:
    if task not in ("emnist_character", "cifar100_image"):
        return str
    return lambda name: name.replace("/accuracy", "/sparse_categorical_accuracy")


def with_synthetic_data(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    import_tff()
    from tff_fedopt.data import sample_files

    sizes = sample_files.write_all(folder)
    limits = {
        "stackoverflow_word_vocab_size": sizes["words"],
        "stackoverflow_tag_word_vocab_size": sizes["words"],
        "stackoverflow_tag_tag_vocab_size": sizes["tags"],
    }
    for name, limit in limits.items():
        if name.startswith(settings["task"]):
            settings[name] = min(settings.get(name, limit), limit)
    return settings | {"data_dir": str(folder), "cache_dir": str(folder)}


def main(arguments: Sequence[str]) -> None:
    if flags.HELP.intersection(arguments):
        print(f"{__doc__}\n{flags.help_text(OPTIONS)}")
        return
    if lacking := re.search(
        r"(?:client|server)_(?:optimizer[= ])?(lars|shampoo)", " ".join(arguments)
    ):
        raise InputError(
            f"There is no {lacking[1]} optimizer here, only {', '.join(OPTIMIZER_DEFAULTS)}."
        )
    settings = translate(flags.parse_only_flags(OPTIONS, arguments))
    with tempfile.TemporaryDirectory() as folder:
        if settings.pop("use_synthetic_data", False):
            settings = with_synthetic_data(settings, Path(folder))
        print(train.from_flags(settings, column_names(settings["task"])))


if __name__ == "__main__":
    run_binary(main)
