"""scikit-learn's 1,797 handwritten digits, which need no download, dealt to clients by label."""

import numpy as np

from tff_fedopt.data.examples import Examples
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks import dealing, pooled
from tff_fedopt.tasks.task import Presets, Task, TaskKind, rates

_COMMON = {"num_clients": 30, "partition_alpha": 0.1, "client_batch_size": 10, "total_rounds": 100}
_PRESETS: Presets = {
    "all": _COMMON,
    "fedavg": rates(0.316),
    "fedavgm": rates(0.316, 0.316),
    "fedadam": rates(0.316, 0.0316, server_adam_epsilon=1e-3),
    "fedyogi": rates(0.316, 0.1, server_yogi_epsilon=1e-3),
    "fedadagrad": rates(0.316, 0.1, server_adagrad_epsilon=1e-3),
    "scaffold": rates(0.1, 3.16),
    "fednova": rates(0.1, 3.16),
    "median": rates(0.316, 3.16),
    "trimmed_mean": rates(0.316, 3.16),
    "mime": rates(0.01),
    "mimelite": rates(0.01),
    "local_correction": rates(0.0316, 100.0),
    "joint_correction": rates(0.1, 0.316),
}


def _load(settings: Settings) -> Task:
    from sklearn.datasets import load_digits

    digits = load_digits()
    examples = Examples((digits.data / 16).astype(np.float32), digits.target)
    return pooled.task_of(
        examples, settings, "scikit-learn's digits (UCI optical digits)", scaled=True
    )


KIND = TaskKind([*dealing.PARTITION_OPTIONS, *pooled.OPTIONS], _PRESETS, _load)
