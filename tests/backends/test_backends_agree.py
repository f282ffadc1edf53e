"""`tff-fedopt train` on threads and on xla, for every algorithm and task."""

import json

import helpers
import numpy as np
import pytest
from helpers import numbers, sampled

from tff_fedopt import InputError
from tff_fedopt.experiment.settings.optimization import OTHER_PARTS, SERVER_PARTS


def assert_agree(root, rounds, **flags):
    runs = [
        helpers.train(root, b, backend=b, total_rounds=rounds, **flags) for b in ("threads", "xla")
    ]
    assert json.loads((runs[1] / "summary.json").read_text())["backend"] == "xla"
    for expected, found in zip(*map(numbers, runs), strict=True):
        assert found == pytest.approx(expected, rel=2e-3, abs=1e-5)
    states = [np.load(root / f"checkpoints/{b}/round_{rounds:08}.npz") for b in ("threads", "xla")]
    weights = [name for name in states[0] if name.startswith("global_model_weights")]
    helpers.assert_close(*([state[name] for name in weights] for state in states), 2e-4)


EXTRAS = {
    "fedavg": {"privacy": "dp", "dp_reproducible": True},
    "fedavgm": {"compression_bits": 12, "client_lr_schedule": "exp_decay"},
    "fedadam": {"server_adam_amsgrad": True, "diagnostics": True},
    "fedyogi": {"zeroing": "adaptive", "clipping": "adaptive"},
    "fedprox": {"proximal_adaptive": True, "client_epochs_per_round": 3, "straggler_fraction": 0.5},
    "fednova": {"client_sgd_momentum": 0.5, "sampling": "size", "client_dropout": 0.3},
}
SIMPLER = "fedadagrad", "scaffold", "mimelite", "local_correction"  # than one that is run
GATHERING = "median", "trimmed_mean"
ALGORITHMS = [name for name in [*SERVER_PARTS, *OTHER_PARTS] if name not in SIMPLER + GATHERING]
CROPS = {"cifar100_image_crop_height": 8, "cifar100_image_crop_width": 8}
TASKS = [("emnist_character", {}), ("stackoverflow_tag", {"client_batch_size": 2})]
SLOW_TASKS = [  # test_xla_backend has their kinds of layer
    ("stackoverflow_word", {"client_batch_size": 2}),
    ("cifar100_image", CROPS | {"client_learning_rate": 1e-3}),
    ("emnist_autoencoder", {}),
    ("shakespeare_character", {"shakespeare_character_sequence_length": 10}),
]


@pytest.mark.parametrize("algorithm", sampled(ALGORITHMS, SIMPLER))
def test_algorithms(tmp_path, algorithm):
    assert_agree(
        tmp_path, 2, task="digits", model="linear", algorithm=algorithm, **EXTRAS.get(algorithm, {})
    )


@pytest.mark.parametrize(("task", "flags"), sampled(TASKS, SLOW_TASKS))
@pytest.mark.usefixtures("shallow_resnet")
def test_tasks(sample_data, tmp_path, task, flags):
    flags = {"client_learning_rate": 0.02, **helpers.SMALL_VOCABULARY.get(task, {}), **flags}
    assert_agree(tmp_path, 1, task=task, data_dir=sample_data, algorithm="fedavg", **flags)


def test_a_checkpoint_from_either_resumes_on_the_other(tmp_path):
    flags = {"task": "synthetic", "algorithm": "fedadam+scaffold", "client_epochs_per_round": 1}
    for rounds, backend in ((2, "threads"), (4, "xla"), (6, "threads")):
        mixed = helpers.train(tmp_path, "mixed", total_rounds=rounds, backend=backend, **flags)
    alone = helpers.train(tmp_path, "alone", total_rounds=6, **flags)
    assert numbers(mixed)[-1] == pytest.approx(numbers(alone)[-1], rel=1e-3)


def test_xla_refuses_a_median_by_name(tmp_path):
    with pytest.raises(InputError, match="as a median does"):
        helpers.train(tmp_path, task="digits", model="linear", algorithm="median", backend="xla")
