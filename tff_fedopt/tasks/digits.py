"""scikit-learn's 1,797 handwritten digits, which need no download, dealt to clients by label."""

import numpy as np

from tff_fedopt.data.examples import Examples
from tff_fedopt.settings.options import Settings
from tff_fedopt.tasks import pooled
from tff_fedopt.tasks.task import Task, TaskKind

_COMMON = {"num_clients": 30, "partition_alpha": 0.1, "client_batch_size": 10, "total_rounds": 100}
_PRESETS = {**pooled.PRESETS, "all": _COMMON}


def _load(settings: Settings) -> Task:
    from sklearn.datasets import load_digits

    digits = load_digits()
    examples = Examples((digits.data / 16).astype(np.float32), digits.target)
    return pooled.task_of(
        examples, settings, "scikit-learn's digits (UCI optical digits)", scaled=True
    )


KIND = TaskKind([*pooled.PARTITION_OPTIONS, *pooled.OPTIONS], _PRESETS, _load)
